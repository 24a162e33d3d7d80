# A plan of insitu's. Run it with `insitu run --plan FILE`.
# To leave a test out, delete its entry. To move its tester, change `node`; delete `node` to let insitu choose.
# Any other edit is refused, and so is this file once the system file or the tests' files change.
system: shop
changed: []
strict: false
fingerprint: 7cc5c2021668880abc70ecf6a9beb74661641898bc755c67117bfe186e51ef21

tests:
# Wave 1: everything is tested. It only reads.
# Its tester needs cpu 50m, memory 32Mi.
- name: greets
  node: one
  isolation:
    web: read-only
