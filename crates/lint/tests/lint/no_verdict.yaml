tests:
  only-publishes:
    covers: broker
    steps: [{ mqtt: { publish: a } }] # error
  only-waits:
    covers: web
    steps: [{ wait: 1s }] # error
  sends-a-line-and-looks-away:
    covers: cache
    steps: [{ tcp: "PING\r\n" }] # error
  one-branch-decides-nothing:
    covers: web
    steps:
      - http: /
        alt:
          - expect: { status: 200 }
          - { expect: { status: 404 }, verdict: none } # warning
  branch-without-meaning:
    covers: web
    steps:
      - alt:
          - http: /
          - after: 1s # error
  passes-by-its-clean-up:
    covers: web
    steps: [{ at: broker, mqtt: { publish: a } }] # warning
    finally: [{ http: { method: DELETE, path: /a } }]
  never-passes:
    covers: web
    steps:
      - alt: [{ http: /, verdict: fail }, { after: 1s, verdict: inconc }] # error
  sound-connects:
    covers: cache
    steps: [{ tcp: {} }]
  sound-checks-after-the-branch:
    covers: web
    steps:
      - { http: /, alt: [{ expect: { status: 200 } }, { expect: { status: 404 }, verdict: none }] }
      - http: /next
  sound-another-part-checks:
    covers: broker
    parallel: { ear: { steps: [{ mqtt: { await: a }, timeout: 1s }] } }
    steps: [{ mqtt: { publish: a } }]
  sound-one-of-two-parts-always-checks:
    covers: web
    parallel:
      other:
        steps:
          - alt: [{ receive: skipped, then: [{ http: /b }] }, { receive: checked, verdict: none }]
    steps:
      - http: /a
        alt:
          - { expect: { status: 200 }, then: [{ send: { checked: 1 } }] }
          - { expect: { status: 404 }, verdict: none, then: [{ send: { skipped: 1 } }] }
  sound-silenced:
    covers: web
    silence: no-verdict
    steps: [{ http: /, alt: [{ expect: { status: 200 } }, { verdict: none }] }]
  an-error-cannot-be-silenced:
    covers: broker
    silence: no-verdict
    steps: [{ mqtt: { publish: a } }] # error
  its-only-check-may-be-left-out:
    covers: web
    steps:
      - http: /
        alt: [{ expect: { status: 200 }, capture: { id: $.id } }, { expect: { status: 404 }, verdict: none }]
    finally: [{ http: "/{{ id }}", expect: { status: 200 } }] # warning
  sound-left-out-only-after-another-check:
    covers: web
    steps:
      - http: /
        alt: [{ expect: { status: 200 }, capture: { id: $.id }, verdict: none }, { expect: { status: 404 } }]
    finally: [{ http: "/{{ id }}", expect: { status: 200 } }]
