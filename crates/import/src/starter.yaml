    # calls: [database]       # a change to what it calls retests it too
    # A test that writes runs only where it can be isolated, for instance on a copy:
    # duplicate: { command: [./web, --port, "{{ port }}"] }

tests:
  web-answers:
    covers: [web]
    steps:
      - http: { method: GET, path: / }
        # Any answer but a server error. Make it stricter once you know what to expect:
        # expect: { status: 200, body: { contains: Welcome }, within: 500ms }
        expect: { status: [2xx, 3xx, 4xx] }
