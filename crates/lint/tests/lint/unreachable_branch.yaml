tests:
  within-an-earlier-class:
    covers: web
    steps:
      - http: /
        alt:
          - expect: { status: { min: 200, below: 300 } }
          - expect: { status: 204 } # error
  covered-by-two:
    covers: web
    steps:
      - http: /
        alt:
          - expect: { status: 200 }
          - expect: { status: 404 }
          - expect: { status: [404, 200] } # error
  after-the-else:
    covers: web
    steps:
      - http: /
        alt:
          - expect: { status: 200 }
          - verdict: fail
          - expect: { status: 404 } # error
  by-name-and-number:
    covers: db
    steps:
      - grpc: health
        alt:
          - expect: { status: NOT_FOUND }
          - expect: { status: 5 } # error
  narrower-bound-later:
    covers: web
    steps:
      - http: /
        alt:
          - expect: { json: { $.n: { min: 1 } } }
          - expect: { json: { $.n: { above: 5 }, $.m: 1 } } # error
  excludes-itself:
    covers: web
    steps:
      - http: /
        alt:
          - expect: { status: { min: 500, max: 499 } } # error
          - expect: { status: 200 }
  second-timer:
    covers: web
    steps:
      - alt:
          - http: /
          - { after: 1s, verdict: fail }
          - { after: 2s, verdict: inconc } # error
  after-an-alt-that-always-ends:
    covers: web
    steps:
      - alt: [{ http: /, verdict: fail }, { after: 1s, verdict: inconc }]
      - http: /next # error
  after-a-failure:
    covers: web
    steps:
      - http: /
        alt:
          - expect: { status: 200 }
          - { verdict: fail, then: [{ http: /log }] } # error
  value-that-is-never-sent:
    covers: web
    parallel: { other: { steps: [{ http: / }, { send: { state: done } }] } }
    steps:
      - alt:
          - { receive: state, expect: { json: { $: done } } }
          - { receive: state, expect: { json: { $: dnoe } }, verdict: fail } # error
  value-that-is-sent-too-late:
    covers: web
    parallel: { other: { steps: [{ http: / }, { sync: over }, { send: { alarm: 1 } }] } }
    steps:
      - alt:
          - { receive: alarm, verdict: fail } # error
          - { after: 1s, verdict: pass }
      - sync: over
  sound-narrower-first:
    covers: web
    steps:
      - http: /
        alt:
          - expect: { status: 204 }
          - expect: { status: 2xx, json: { $.n: { above: 5 } } }
          - expect: { status: 2xx, json: { $.n: { min: 5 } } }
          - expect: { status: 2xx, json: { $.n: { not: 4 } } }
          - expect: { status: 2xx, json: { $.n: "3" } }
          - expect: { status: 2xx }
          - verdict: fail
  sound-other-requests:
    covers: web
    steps: [{ timeout: 1s, alt: [{ http: /a }, { http: /b }] }]
  sound-value-known-only-in-the-run:
    covers: web
    parallel:
      other: { steps: [{ http: /, capture: { s: $.state } }, { send: { state: "{{ s }}" } }] }
    steps:
      - alt:
          - { receive: state, expect: { json: { $: done } } }
          - { receive: state, expect: { json: { $: busy } }, verdict: inconc }
  sound-value-that-follows-a-timer:
    covers: web
    parallel:
      slow: { steps: [{ http: / }, { send: { x: 1 } }] }
      guard:
        steps: [{ alt: [{ receive: x }, { after: 1s, verdict: none, then: { send: { late: 1 } } }] }]
    steps: [{ alt: [{ receive: late, verdict: fail }, { after: 2s, verdict: pass }] }]
