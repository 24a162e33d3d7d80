tests:
  each-polls-for-the-other:
    covers: web
    parallel:
      other: { steps: [{ http: /flags/a, eventually: 5s }, { http: { method: PUT, path: /flags/b } }] }
    steps:
      - { http: /flags/b, eventually: 5s } # warning
      - http: { method: PUT, path: /flags/a }
  polls-for-a-part-that-waits:
    covers: web
    parallel:
      writer:
        steps: [{ sync: go }, { http: { method: POST, path: /orders, json: { id: "{{ test.token }}" } } }]
    steps:
      - { http: "/orders/{{ test.token }}", eventually: 5s } # warning
      - sync: go
  polls-in-a-branch-for-a-value:
    covers: web
    parallel:
      writer: { steps: [{ receive: go }, { http: { method: PUT, path: /job, json: { state: done } } }] }
    steps:
      - alt: [{ http: /job, expect: { json: { $.state: done } } }, { after: 5s, verdict: fail }] # warning
      - send: { go: 1 }
  sound-one-writes-first:
    covers: web
    parallel:
      other: { steps: [{ http: /flags/a, eventually: 5s }, { http: { method: PUT, path: /flags/b } }] }
    steps: [{ http: { method: PUT, path: /flags/a } }, { http: /flags/b, eventually: 5s }]
  sound-waits-until-the-component-is-ready:
    covers: web
    parallel: { writer: { steps: [{ sync: go }, { http: { method: POST, path: /orders } }] } }
    steps: [{ http: /orders, eventually: 5s }, { sync: go }]
  sound-waits-until-it-is-absent:
    covers: web
    parallel:
      writer: { steps: [{ sync: go }, { http: { method: PUT, path: "/{{ test.token }}" } }] }
    steps: [{ http: "/{{ test.token }}", expect: { status: 404 }, eventually: 5s }, { sync: go }]
  sound-an-earlier-write-may-cause-it:
    covers: web
    parallel:
      writer: { steps: [{ receive: go }, { http: { method: PUT, path: /job, json: { state: done } } }] }
    steps:
      - http: { method: POST, path: /start }
      - { http: /job, expect: { json: { $.state: done } }, eventually: 5s }
      - send: { go: 1 }
