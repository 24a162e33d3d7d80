tests:
  first:
    covers: web
    steps:
      - http: { method: POST, path: /a, json: { x: 1, y: 2 }, headers: { Accept: b } }
        capture: { id: $.id }
      - http: "/a/{{ id }}"
  in-other-words: # warning
    covers: [web]
    timeout: 5s
    steps:
      - name: make it
        at: web
        http: { method: post, headers: { accept: b }, json: { y: 2, x: 1 }, path: /a }
        capture: { made: { json: $.id } }
      - http: { method: GET, path: "/a/{{made}}" }
  short: &short { covers: web, steps: [{ http: /a }, { http: /b }] }
  by-alias: *short # warning
  sound-covers-more: { <<: *short, covers: [web, db] }
  sound-another-order: { covers: web, steps: [{ http: /b }, { http: /a }] }
  sound-cleans-up: { covers: web, steps: [{ http: /a }], finally: [{ http: /b }] }
  sound-expects-more: { covers: web, steps: [{ http: /a }, { http: /b, expect: { within: 1s } }] }
  sound-a-number: { covers: web, steps: { http: /c, expect: { json: { $: 1 } } } }
  sound-a-text: { covers: web, steps: { http: /c, expect: { json: { $: "1" } } } }
  sound-from-here: { covers: web, parallel: { p: { node: here, steps: { http: /d } } } }
  sound-from-there: { covers: web, parallel: { p: { node: there, steps: { http: /d } } } }
  sound-one-suite: { covers: web, folder: one, steps: { exec: { command: ./run } } }
  sound-another-suite: { covers: web, folder: two, steps: { exec: { command: ./run } } }
  sound-silenced: { <<: *short, silence: duplicate-test }
  plain: { covers: web, steps: { http: /spelt, expect: { json: { $.a: 1 } } } }
  long: { covers: web, steps: { http: /spelt, expect: { json: { $.a: { equals: 1 } } } } } # warning
  implied: { covers: web, steps: { http: /spelt } }
  stated: { covers: web, steps: { http: /spelt, expect: { status: 2xx } } } # warning
  sound-narrower: { covers: web, steps: { http: /spelt, expect: { status: 200 } } }
