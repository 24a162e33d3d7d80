    # calls: [api]            # a change to what it calls retests it too
    # A test that writes runs only where it can be isolated, for instance on a twin: the live
    # program, started again with a private copy of its files.
    # duplicate: twin
    # stores: [database]      # the twin then gets a private server, filled from the live one
  # database: { address: "postgres://127.0.0.1:5432/NAME", duplicate: branch }

tests:
  web-answers:
    covers: [web]
    steps:
      - http: { method: GET, path: / }
        # Any answer but a server error. Make it stricter once you know what to expect:
        # expect: { status: 200, body: { contains: Welcome }, within: 500ms }
        expect: { status: [2xx, 3xx, 4xx] }
