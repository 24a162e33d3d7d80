tests:
  each-receives-first:
    covers: web
    parallel: { other: { steps: [{ receive: a }, { http: / }, { send: { b: 1 } }] } }
    steps: [{ http: / }, { receive: b }, { send: { a: 1 } }] # error
  meetings-in-two-orders:
    covers: web
    parallel: { other: { steps: [{ http: / }, { sync: a }, { sync: b }] } }
    steps: [{ sync: b }, { sync: a }] # error
  ring-of-three:
    covers: web
    parallel:
      one: { steps: [{ http: / }, { receive: a }, { send: { b: 1 } }] }
      two: { steps: [{ http: / }, { receive: b }, { send: { c: 1 } }] }
    steps: [{ receive: c }, { send: { a: 1 } }] # error
  receives-twice:
    covers: web
    parallel: { other: { steps: [{ http: / }, { send: { a: 1 } }] } }
    steps:
      - receive: a
      - receive: a # error
  nobody-sends:
    covers: web
    parallel: { other: { steps: [{ http: / }] } }
    steps: [{ receive: a }] # error
  sent-by-the-clean-up-that-waits-for-all:
    covers: web
    parallel: { other: { steps: [{ receive: a }, { http: / }] } } # error
    steps: [{ http: / }]
    finally: [{ send: { a: 1 } }]
  one-branch-forgets-to-send:
    covers: web
    parallel: { other: { steps: [{ receive: a }, { http: / }] } } # warning
    steps:
      - http: /
        alt: [{ expect: { status: 200 }, then: { send: { a: 1 } } }, { expect: { status: 404 } }]
  only-timers-end-it:
    covers: web
    parallel:
      other:
        steps: [{ alt: [{ receive: a }, { after: 1s, verdict: fail }] }, { send: { b: 1 } }]
    steps:
      - http: /
      - alt: [{ receive: b }, { after: 1s, verdict: fail }] # error
      - send: { a: 1 }
  through-the-broker:
    covers: broker
    parallel: { other: { steps: [{ receive: go }, { mqtt: { publish: a } }] } }
    steps: [{ mqtt: { await: a }, timeout: 1s }, { send: { go: 1 } }] # warning
  sound-one-sends-first:
    covers: web
    parallel: { other: { steps: [{ receive: a }, { http: / }, { send: { b: 1 } }, { sync: end }] } }
    steps: [{ http: / }, { send: { a: 1 } }, { receive: b }, { sync: end }]
  sound-the-other-branch-fails:
    covers: web
    parallel: { other: { steps: [{ receive: a }, { http: / }] } }
    steps:
      - { http: /, alt: [{ expect: { status: 200 }, then: { send: { a: 1 } } }, { verdict: fail }] }
  sound-a-timer-answers-for-the-missing-value:
    covers: web
    parallel: { other: { steps: [{ alt: [{ receive: a }, { after: 1s, verdict: fail }] }] } }
    steps:
      - http: /
        alt: [{ expect: { status: 200 }, then: { send: { a: 1 } } }, { expect: { status: 404 } }]
  sound-both-choose-by-one-value:
    covers: web
    parallel:
      other:
        steps:
          - alt:
              - { receive: state, expect: { json: { $: found } }, then: { sync: both } }
              - { receive: state, expect: { json: { $: gone } } }
    steps:
      - http: /
        alt:
          - { expect: { status: 200 }, then: [{ send: { state: found } }, { sync: both }] }
          - { expect: { status: 404 }, then: { send: { state: gone } } }
  sound-a-wrong-value-is-a-failure:
    covers: web
    parallel: { other: { steps: [{ receive: state, expect: { json: { $: found } } }] } }
    steps:
      - http: /
        alt:
          - { expect: { status: 200 }, then: { send: { state: found } } }
          - { expect: { status: 404 }, then: { send: { state: gone } } }
  sound-a-timer-that-need-not-fire:
    covers: web
    parallel:
      other:
        steps: [{ alt: [{ receive: a, then: { sync: end } }, { after: 5s, verdict: none }] }, { http: / }]
    steps: [{ http: / }, { send: { a: 1 } }, { sync: end }]
