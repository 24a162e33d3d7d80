tests:
  is-there: { covers: web, steps: { http: /a } }
  is-gone: { covers: web, steps: { http: { method: get, path: /a }, expect: { status: 404 } } } # warning
  makes-one:
    covers: web
    steps:
      - { http: { method: POST, path: /b, json: { x: 1, y: 2 } }, capture: { id: $.id } }
      - { http: "/b/{{ id }}", expect: { json: { $.state: new } } }
  makes-another:
    covers: web
    steps:
      - { http: { method: POST, path: /b, json: { y: 2, x: 1 } }, capture: { made: $.id } }
      - http: "/b/{{ made }}"
        expect:
          json:
            $.state: { any_of: [paid, sent] } # warning
  has-many: { covers: web, steps: { http: /c, expect: { json: { $.n: { min: 5 } } } } }
  has-few: { covers: web, steps: { http: /c, expect: { json: { $.n: { below: 5 } } } } } # warning
  says-ok: { covers: web, steps: { http: /d, expect: { body: all ok } } }
  does-not: { covers: web, steps: { http: /d, expect: { body: { not: { contains: ok } } } } } # warning
  table:
    covers: web
    parameters: [{ id: 1, code: 200 }, { id: 2, code: 404 }]
    steps: [{ http: "/e/{{ id }}", expect: { status: "{{ code }}" } }]
  against-a-row: { covers: web, steps: { http: /e/2 } } # warning
  either:
    covers: web
    steps: [{ http: /f, alt: [{ expect: { status: 200 } }, { expect: { status: 404 } }, { verdict: fail }] }]
  neither: { covers: web, steps: { http: /f, expect: { status: 5xx } } } # warning
  sound-agrees-with-a-row: { covers: web, steps: { http: /e/1, expect: { status: 2xx } } }
  sound-agrees-with-a-branch: { covers: web, steps: { http: /f, expect: { status: [404, 500] } } }
  sound-overlaps: { covers: web, steps: { http: /c, expect: { json: { $.n: { not: 7 }, $.m: 1 } } } }
  sound-another-header:
    covers: web
    steps: { http: { path: /a, headers: { accept: x } }, expect: { status: 406 } }
  sound-another-history:
    covers: web
    steps: [{ http: { method: DELETE, path: /a } }, { http: /a, expect: { status: 404 } }]
  sound-another-client:
    covers: web
    tls: { cert: a.pem, key: a.key }
    steps: { http: /a, expect: { status: 403 } }
  sound-polls-for-a-later-state:
    covers: web
    steps:
      - { http: { method: POST, path: /b, json: { x: 1, y: 2 } }, capture: { id: $.id } }
      - { http: "/b/{{ id }}", expect: { json: { $.state: done } }, eventually: 2s }
  sound-another-capture:
    covers: web
    steps:
      - { http: { method: POST, path: /b, json: { x: 1, y: 2 } }, capture: { id: $.parent } }
      - { http: "/b/{{ id }}", expect: { json: { $.state: old } } }
  sound-the-second-row-meets-the-first:
    covers: web
    parameters: [{ code: 201 }, { code: 409 }]
    steps: [{ http: { method: POST, path: /g }, expect: { status: "{{ code }}" } }]
  sound-each-of-many: { covers: web, steps: { http: /h, expect: { json: { "$[*]": 1 } } } }
  sound-all-of-many: { covers: web, steps: { http: /h, expect: { json: { "$[*]": [1, 1] } } } }
  sound-silenced:
    covers: web
    silence: contradicting-tests
    steps: { http: /a, expect: { status: 500 } }
  query-in-the-path: { covers: web, steps: { http: "/found?a=1&b=x", expect: { json: { $.n: 1 } } } }
  query-apart: { covers: web, steps: { http: { path: /found, query: { b: x, a: 1 } }, expect: { json: { $.n: 2 } } } } # warning
  sound-query-is-data: { covers: web, steps: { http: { path: /found, query: { a: 1&b=x } }, expect: { json: { $.n: 3 } } } }
  by-a-subset: { covers: web, steps: { http: /members, expect: { json: { $: { subset: { a: { n: 1 } } } } } } }
  sound-same-member: { covers: web, steps: { http: /members, expect: { json: { $.a.n: { min: 1 }, $.n: 2 } } } }
  by-a-member: { covers: web, steps: { http: /members, expect: { json: { $.a.n: 2 } } } } # warning
