# Tables 1 and 2 of Lahami et al., "Using Knapsack Problem Model to Design a
# Resource Aware Test Architecture for Adaptable and Distributed Systems" (ICTSS 2012), with N4 cut off.
# Amounts are percentages. A node's cpu is what its load leaves free.
max_profit: 100
nodes:
  - { name: N1, capacity: { memory: 50, cpu: 80 } }
  - { name: N2, capacity: { memory: 40, cpu: 70 } }
  - { name: N3, capacity: { memory: 35, cpu: 50 } }
  - { name: N4, capacity: { memory: 60, cpu: 40 } }
links:
  - { between: [N1, N2] }
  - { between: [N2, N3] }
testers:
  - { name: T1, needs: { memory: 10, cpu: 10 }, targets: [N1] }
  - { name: T2, needs: { memory: 10, cpu: 5 }, targets: [N1] }
  - { name: T3, needs: { memory: 15, cpu: 10 }, targets: [N3] }
  - { name: T4, needs: { memory: 20, cpu: 15 }, targets: [N4] }
