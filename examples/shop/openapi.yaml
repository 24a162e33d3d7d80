openapi: 3.0.3
info: { title: Shop, version: "1" }
security: [{ token: [] }]

x-refused: &refused { $ref: "#/components/responses/Refused" }
x-done: &done { description: Done, content: { application/json: { schema: { type: object } } } }
x-item: &item { name: item, in: path, required: true, schema: { type: string, enum: [pen, ink] } }
x-id: &id { name: id, in: path, required: true, schema: { type: string } }
x-order: &order
  description: The order
  content:
    application/json:
      schema:
        type: object
        required: [status, total]
        properties:
          status: { type: string, enum: [placed, paid, shipped, cancelled] }
          total: { type: integer }
x-token: &token
  description: A new token
  content:
    application/json:
      schema: { type: object, required: [token], properties: { token: { type: string } } }

paths:
  /sessions:
    post:
      security: []
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [password]
              properties: { password: { type: string, example: sesame } }
      responses: { "201": *token, "401": *refused, "423": *refused }
    delete:
      responses: { "200": *done, "401": *refused }
  /sessions/refresh:
    post:
      responses: { "200": *token, "401": *refused }
  /unlock:
    post:
      security: []
      responses: { "200": *done }
  /account:
    get:
      responses:
        "200":
          description: The customer's cart and wallet, and what is in stock
          content:
            application/json:
              schema:
                type: object
                required: [cart, total, balance, stock]
                properties:
                  cart: &counts { type: object, additionalProperties: { type: integer, minimum: 0 } }
                  total: { type: integer, minimum: 0 }
                  balance: { type: integer, minimum: 0 }
                  stock: *counts
        "401": *refused
  /wallet:
    post:
      requestBody:
        required: true
        content:
          application/json:
            schema: { type: object, properties: { amount: { example: 500 } } }
      responses: { "200": *done, "401": *refused }
  /cart/coupon:
    post:
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [code]
              properties: { code: { type: string, example: TEN } }
      responses: { "200": *done, "401": *refused, "409": *refused }
  /cart/{item}:
    parameters: [*item]
    post:
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [quantity]
              properties: { quantity: { type: integer, minimum: 1, maximum: 1000, example: 1 } }
      responses: { "200": *done, "401": *refused, "404": *refused, "409": *refused, "422": *refused }
    delete:
      responses: { "200": *done, "401": *refused, "404": *refused }
  /orders:
    post:
      responses:
        "201":
          description: The new order
          content:
            application/json:
              schema:
                type: object
                required: [id, total]
                properties: { id: { type: string }, total: { type: integer } }
        "401": *refused
        "409": *refused
  /orders/{id}:
    parameters: [*id]
    get:
      responses: { "200": *order, "401": *refused, "404": *refused }
  /orders/{id}/pay:
    parameters: [*id]
    post:
      responses: { "200": *order, "401": *refused, "402": *refused, "404": *refused, "409": *refused }
  /orders/{id}/ship:
    parameters: [*id]
    post:
      responses: { "200": *order, "401": *refused, "404": *refused, "409": *refused }
  /orders/{id}/cancel:
    parameters: [*id]
    post:
      responses: { "200": *order, "401": *refused, "404": *refused, "409": *refused }

components:
  securitySchemes:
    token: { type: http, scheme: bearer }
  responses:
    Refused:
      description: Refused
      content:
        application/json:
          schema: { type: object, required: [error], properties: { error: { type: string } } }
