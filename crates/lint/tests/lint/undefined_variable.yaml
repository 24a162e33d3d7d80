tests:
  used-before-its-capture:
    covers: web
    steps:
      - http: "/{{ id }}" # error
      - { http: /, capture: { id: $.id } }
      - http: "/{{ id }}"
  captured-in-one-branch:
    covers: web
    steps:
      - http: /
        alt: [{ expect: { status: 200 }, capture: { id: $.id } }, { expect: { status: 404 } }]
      - http: "/{{ id }}" # error
  sound-captured-in-one-branch-and-cleaned-up:
    covers: web
    steps:
      - http: /
        alt: [{ expect: { status: 200 }, capture: { id: $.id } }, { expect: { status: 404 } }]
    finally: [{ http: "/{{ id }}" }]
  used-in-one-branch:
    covers: web
    steps:
      - http: /
        alt: [{ expect: { status: 200 }, capture: { id: $.id } }, { expect: { status: 404 } }]
      - http: /
        alt:
          - { expect: { status: 200 }, then: { http: "/{{ id }}" } } # warning
          - expect: { status: 404 }
  captured-by-another-part:
    covers: web
    parallel: { other: { steps: [{ http: "/{{ id }}" }] } } # error
    steps: [{ http: /, capture: { id: $.id } }, { http: "/{{ id }}" }]
  sound-captured-in-each-branch-that-goes-on:
    covers: web
    steps:
      - http: /
        alt:
          - { expect: { status: 200 }, capture: { id: $.id } }
          - { expect: { status: 404 }, then: { http: /other, capture: { id: $.id } } }
          - verdict: inconc
      - http: "/{{ id }}"
  sound-has-a-value-from-its-row:
    covers: web
    parameters: [{ id: 1 }]
    steps:
      - http: /
        alt: [{ expect: { status: 200 }, capture: { id: $.id } }, { expect: { status: 404 } }]
      - http: "/{{ id }}"
