tests:
  never-used:
    covers: web
    steps:
      - http: /
        capture:
          id: $.id
          etag: { header: etag } # warning
      - http: "/{{ id }}"
  replaced-before-its-use:
    covers: web
    steps:
      - { http: /a, capture: { id: $.id } } # warning
      - { http: /b, capture: { id: $.id } }
      - http: "/{{ id }}"
  used-only-in-another-branch:
    covers: web
    steps:
      - http: /
        alt:
          - { expect: { status: 200 }, capture: { id: $.id } } # warning
          - { expect: { status: 201 }, capture: { id: $.id }, then: { http: "/{{ id }}" } }
  column:
    covers: web
    parameters:
      - id: 1
        code: 404 # warning
    steps: [{ http: "/{{ id }}" }]
  sent-to-nobody:
    covers: web
    parallel: { other: { steps: [{ http: / }] } }
    steps: [{ http: / }, { send: { x: 1 } }] # warning
  sound-each-kind-of-use:
    covers: web
    parameters: [{ case: empty, n: 1 }]
    parallel: { other: { steps: [{ receive: go }, { http: "/{{ n }}" }] } }
    steps:
      - http: /
        capture: { a: $.a, b: $.b, c: $.c, d: $.d, key: { json: $.key, secret: true } }
      - http: /
        alt:
          - { expect: { json: { $.a: "{{ a }}" } }, capture: { b: $.b } }
          - expect: { status: 404 }
      - { http: "/{{ b }}", capture: { b: $.next } }
      - send: { go: ["{{ b }}", "{{ c }}"] }
    finally: [{ http: "/{{ d }}" }]
  sound-silenced:
    covers: web
    silence: [unused-variable]
    steps: [{ http: /, capture: { id: $.id } }]
