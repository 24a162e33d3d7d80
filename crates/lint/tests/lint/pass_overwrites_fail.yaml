tests:
  wider-branch-first:
    covers: web
    steps:
      - http: /
        alt:
          - expect: { status: 2xx }
          - { expect: { json: { $.lost: true } }, verdict: fail } # error
  passing-timer-first:
    covers: web
    steps:
      - alt:
          - http: /
          - { after: 2s, verdict: fail } # error
          - { after: 1s, verdict: pass }
  passes-after-it-failed:
    covers: web
    steps:
      - http: /
        alt:
          - expect: { status: 200 }
          - expect: { status: 500 }
            verdict: fail
            then: [{ http: /again, alt: [{ verdict: pass }] }] # error
  retries-what-must-never-happen:
    covers: broker
    retries: 2
    steps:
      - alt:
          - { mqtt: { await: calls/doctor }, verdict: fail } # warning
          - { after: 1s, verdict: pass }
  sound-narrower-branch-first:
    covers: web
    steps:
      - http: /
        alt: [{ expect: { json: { $.lost: true } }, verdict: fail }, { expect: { status: 2xx } }]
  sound-fails-when-slow:
    covers: web
    steps:
      - http: /
        alt: [{ expect: { within: 1s } }, { expect: { status: 200 }, verdict: fail }]
  sound-retries-a-missing-reply:
    covers: web
    retries: 2
    steps: [{ alt: [{ http: / }, { after: 1s, verdict: fail }] }]
