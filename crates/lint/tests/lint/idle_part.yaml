tests:
  idle:
    covers: web
    parallel:
      empty: { steps: [] } # warning
      sleeps: { steps: [{ wait: 1s }] } # warning
      only-meets: { steps: [{ receive: x }, { sync: end }] } # warning
    steps: [{ http: / }, { send: { x: 1 } }, { sync: end }]
  sound-each-kind-of-work:
    covers: web
    parallel:
      asks: { steps: [{ http: / }] }
      judges: { steps: [{ receive: x, expect: { json: { $: 1 } } }] }
      relays: { steps: [{ receive: x }, { send: { y: "{{ x }}" } }] }
    steps: [{ http: / }, { send: { x: 1 } }, { receive: y }]
  sound-main-leaves-it-to-the-parts:
    covers: web
    parallel: { asks: { steps: [{ http: / }] } }
