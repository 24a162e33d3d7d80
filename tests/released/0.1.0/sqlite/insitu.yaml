name: shop
components: { web: {} }
tests:
  greets: { covers: web, read_only: true, steps: { exec: { command: [grep, ok, greeting], files: greeting } } }
