tests:
  above-the-timeout:
    covers: web
    timeout: 2s
    steps:
      - http: /
        expect:
          within: 3s # error
      - { http: /, eventually: 3s } # error
      - { http: /, timeout: 3s } # error
      - { http: /, repeat: 5, latency: { p95: 3s } } # error
      - { http: /, timeout: 1s, expect: { within: 1500ms } } # error
      - { http: /, expect: { within: 0s } } # error
  above-the-default-timeout:
    covers: web
    steps: [{ http: /, expect: { within: 1m } }] # error
  waits-add-up:
    covers: web
    timeout: 5s
    steps:
      - wait: 3s
      - http: /
      - wait: 2s # error
  rows-add-up:
    covers: web
    timeout: 5s
    parameters: [{ n: 1 }, { n: 2 }, { n: 3 }] # error
    steps: [{ wait: 2s }, { http: "/{{ n }}" }]
  timers-that-never-fire:
    covers: web
    steps:
      - timeout: 1s
        alt:
          - { http: /a, verdict: fail }
          - { after: 2s, verdict: pass } # error
  timer-that-would-only-fail:
    covers: web
    steps:
      - alt:
          - http: /a
          - { after: 30s, verdict: fail } # warning
  rules-that-exclude-each-other:
    covers: web
    steps:
      - http: /
        expect:
          json:
            $.a: { min: 5, below: 5 } # error
            $.b: { exists: false, type: string } # error
            $.c: { all_of: [1, 2] } # error
  sound-at-the-timeout:
    covers: web
    timeout: 2s
    steps:
      - { http: /, expect: { within: 2s, json: { $.a: { min: 5, max: 5 }, $.c: { any_of: [1, 2] } } } }
      - { timeout: 1s, alt: [{ http: /a, verdict: fail }, { after: 1s, verdict: pass }] }
    finally: [{ wait: 2s }, { http: / }]
  sound-waits-on-different-paths:
    covers: web
    timeout: 5s
    steps:
      - http: /
        alt:
          - { expect: { status: 200 }, then: { wait: 3s } }
          - { expect: { status: 404 }, then: { wait: 3s } }
