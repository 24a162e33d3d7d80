components:
  front:
    address: http://127.0.0.1:8600
    calls: [api]
    duplicate: twin
  api:
    address: http://127.0.0.1:8601
    calls: [queue]
    stores: [db]
    duplicate: twin
  worker:
    consumes: [queue]
    calls: [payments]
    stores: [db]
    duplicate: { twin: { pid_file: worker.pid } }
  db:
    address: postgres://127.0.0.1:8632/shop
    login: { user: shop, password: "{{ secret.DB_PASSWORD }}" }
    duplicate: branch
  queue: { address: "redis://127.0.0.1:8679", duplicate: branch }
  payments:
    address: https://localhost:8643
    duplicate: { stub: [{ path: /charges, status: 201, json: { receipt: stub-1 } }] }

tests:
  an-order-is-paid:
    covers: [front, api, queue, worker, db]
    steps:
      - http: { method: POST, path: /login, json: { email: buyer@example.com, password: demo-login } }
      - http: { method: POST, path: /orders, json: { product: tea, quantity: 2, note: "{{ test.token }}" } }
        expect: { status: 201, json: { $.cents: 900 } }
        capture: { id: $.id }
      - at: db
        sql: { query: "select note from orders where id = $1", params: ["{{ id }}"] }
        expect: { json: { "$[0].note": "{{ test.token }}" } }
      - http: "/orders/{{ id }}"
        expect: { json: { $.receipt: stub-1 } }
        eventually: 15s
      - at: payments
        http: /_insitu/requests
        expect: { json: { "$[-1].headers.authorization": "Bearer {{ secret.PAYMENT_KEY }}" } }
