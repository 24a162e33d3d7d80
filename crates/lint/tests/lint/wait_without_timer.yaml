tests:
  awaits:
    covers: broker
    steps:
      - mqtt: { await: a } # warning
  polls-in-branches:
    covers: web
    steps:
      - alt: [{ http: /a }, { http: /b, expect: { within: 1s } }] # warning
  leaves-later-steps-no-time:
    covers: broker
    timeout: 5s
    steps:
      - mqtt: { await: a } # warning
      - mqtt: { await: b }
  sound-each-kind-of-timer:
    covers: broker
    steps:
      - { mqtt: { await: a }, timeout: 1s }
      - { mqtt: { await: a }, eventually: 1s }
      - { mqtt: { await: a }, expect: { within: 1s } }
      - alt: [{ mqtt: { await: a } }, { after: 1s, verdict: fail }]
      - { alt: [{ mqtt: { await: a } }, { mqtt: { await: b } }], timeout: 1s }
  sound-waits-for-a-part:
    covers: web
    parallel: { other: { steps: [{ http: / }, { send: { x: 1 } }] } }
    steps: [{ receive: x }]
