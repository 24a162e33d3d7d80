tests:
  by-the-protocol:
    covers: web
    read_only: true
    steps:
      - http: { method: PUT, path: /a } # error
      - http: { method: PATCH, path: "/a?dry_run=false" } # error
      - http: { path: /a, headers: { X-HTTP-Method-Override: delete } } # error
      - { http: { method: POST, path: /a }, expect: { status: 201 } } # error
      - http: { method: POST, path: /graphql, json: { query: "mutation { pay }" } } # error
      - { at: broker, mqtt: { publish: a, retain: true } } # error
      - { at: cache, tcp: "PING\r\nset a 1\r\n" } # error
      - { at: cache, tcp: "*2\r\n$3\r\nDEL\r\n$1\r\na\r\n" } # error
    finally: [{ http: { method: DELETE, path: /a } }] # error
  by-a-field:
    covers: web
    read_only: true
    steps:
      - http: { method: POST, path: /a, form: { _method: DELETE } } # error
      - http: { method: POST, path: "/a?_method=put" } # error
  by-one-of-its-rows:
    covers: web
    read_only: true
    parameters: [{ code: 200, verb: GET, id: a }, { code: 201, verb: "SET {{ test.token }}", id: "b?dry_run=1" }]
    steps:
      - { http: { method: POST, path: "/a/{{ id }}" }, expect: { status: "{{ code }}" } } # error
      - { at: cache, tcp: "{{ verb }} a\r\n" } # error
  sound-in-each-row:
    covers: web
    read_only: true
    parameters: [{ code: 200, verb: GET }, { code: 404, verb: TTL }]
    steps:
      - { http: { method: POST, path: /b }, expect: { status: "{{ code }}" } }
      - { at: cache, tcp: "{{ verb }} a\r\n" }
  on-the-step:
    covers: web
    steps: [{ http: { method: DELETE, path: /a }, read_only: true }] # error
  silenced-but-not-on-the-step:
    covers: web
    read_only: true
    silence: read-only-writes
    steps: [{ http: { method: DELETE, path: /a } }] # error
  by-signs:
    covers: web
    read_only: true
    steps:
      - { http: { method: DELETE, path: /a }, expect: { status: 405 } } # warning
      - http: { method: POST, path: /orders/7/cancel } # warning
      - { at: broker, mqtt: { publish: ping } } # warning
      - { at: db, grpc: etcdserverpb.KV/DeleteRange } # warning
      - exec: { command: [curl, -X, DELETE, "{{ address }}/a"] } # warning
      - exec: { command: [psql, -c, "DELETE FROM orders"] } # warning
      - exec: { command: [redis-cli, -h, cache, flushall] } # warning
      - { http: { method: POST, path: /orders }, capture: { id: $.id } } # warning
      - http: "/orders/{{ id }}"
      - http: { method: POST, path: /notes, json: { text: hello } } # warning
      - { http: /notes, expect: { json: { $: { contains: hello } } } }
      - http: { method: POST, path: /users } # warning
  creates:
    covers: web
    steps: [{ http: { method: POST, path: /users, json: { name: a } }, expect: { status: 201 } }]
  sound-reads-in-many-ways:
    covers: web
    read_only: true
    steps:
      - { http: { method: POST, path: /search, json: { q: bed } }, capture: { id: $.id } }
      - { http: "/search/{{ id }}", expect: { body: { contains: bed } } }
      - { http: { method: POST, path: /flights, json: { to: Oslo } }, capture: { id: $.id } }
      - http: "/airports/{{ id }}"
      - { http: { method: POST, path: /rates }, expect: { status: [200, 201] } }
      - http: { method: POST, path: /graphql, json: { query: "query { mutations }" } }
      - http: { method: POST, path: /settings }
      - { http: { method: POST, path: /pods, query: { dryRun: All } }, expect: { status: 201 } }
      - http: { method: PROPFIND, path: /a }
      - { at: db, grpc: etcdserverpb.KV/Range }
      - { at: db, grpc: shop.Addresses/AddressOf }
      - { at: cache, tcp: "GET set\r\n" }
      - http: { method: POST, path: /c, form: { _method: GET, other: DELETE } }
      - exec: { command: [pytest, test_delete.py] }
      - exec: { command: [redis-cli, -h, set, get, del] }
      - exec: { command: [psql, -c, "select * from updates"] }
  sound-vouched-for:
    covers: web
    silence: read-only-writes
    steps: [{ http: { method: PUT, path: /v1/txn }, read_only: true }]
  sound-isolated:
    covers: web
    steps: [{ http: { method: POST, path: /search }, read_only: true }, { http: { method: DELETE } }]
