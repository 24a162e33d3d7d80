tests:
  timer-of-no-time:
    covers: web
    steps:
      - alt:
          - { http: /paged, verdict: fail }
          - { after: 0s, verdict: pass } # error
  timer-alone:
    covers: web
    steps:
      - alt: [{ after: 1s, verdict: pass }] # error
      - http: /
  judges-a-constant:
    covers: web
    parallel: { other: { steps: [{ send: { state: ok } }, { http: / }] } }
    steps:
      - { receive: state, expect: { json: { $: ok } } } # warning
  sound-judges-what-the-component-said:
    covers: web
    parallel: { other: { steps: [{ http: / }, { send: { state: ok } }] } }
    steps: [{ receive: state, expect: { json: { $: ok } } }]
  sound-learns-of-it-by-a-meeting:
    covers: web
    parallel:
      asks: { steps: [{ http: / }, { sync: asked }] }
      tells: { steps: [{ sync: asked }, { send: { state: ok } }] }
    steps: [{ receive: state, expect: { json: { $: ok } } }]
  sound-gives-up-on-a-part:
    covers: web
    parallel: { other: { steps: [{ send: { ready: 1 } }, { http: / }] } }
    steps: [{ alt: [{ receive: ready }, { after: 5s, verdict: inconc }] }, { http: / }]
  sound-listens-for-a-while:
    covers: broker
    steps: [{ alt: [{ mqtt: { await: a }, verdict: fail }, { after: 1s, verdict: pass }] }]
