# A workload with a gate in its pod, for the release `insitu` in the namespace `insitu`.
# The workload is the telemedicine example's archive; put your own in its place.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: archive
spec:
  # `block` needs every writer held, and the Service's address stands for one gate only.
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: archive }
  template:
    metadata:
      labels: { app: archive }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      # Longer than the 30 s in which a gate lets open requests finish.
      terminationGracePeriodSeconds: 35
      initContainers:
        # So that the workload can start on a node where no agent has run yet.
        - name: own-folder
          image: insitu:0.2.0
          command: [chown, "65532:65532", /gates]
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL], add: [CHOWN] }
          volumeMounts:
            - { name: gates, mountPath: /gates }
      containers:
        # It listens on loopback, so nothing gets past the gate.
        - name: archive
          image: insitu-telemedicine:0.2.0
          command: [sh, -c, "touch archive.records && exec telemedicine serve archive --port 9000"]
          workingDir: /data
          volumeMounts:
            - { name: data, mountPath: /data }
        - name: gate
          image: insitu:0.2.0
          # `private` keeps the X-Forwarded-For and X-Forwarded-Proto that an ingress sets.
          args: [gate, archive, --listen, "0.0.0.0:8000", --upstream, "http://127.0.0.1:9000", --trusted-proxy, private]
          ports:
            - { name: gate, containerPort: 8000 }
          # A request through the gate waits out a hold, so allow it more than `max_hold`.
          readinessProbe: { httpGet: { port: gate, path: /records }, timeoutSeconds: 15 }
          securityContext:
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: 100m, memory: 32Mi }
          volumeMounts:
            # For the gate alone: whoever has this folder can drive all gates on the node.
            - { name: gates, mountPath: /var/lib/insitu/gates }
            # The snapshot and restore commands run in this container.
            - { name: data, mountPath: /data }
      volumes:
        - { name: gates, hostPath: { path: /var/lib/insitu-pods/insitu/insitu/gates, type: DirectoryOrCreate } }
        - { name: data, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: archive
spec:
  selector: { app: archive }
  ports:
    - { name: http, port: 8000, targetPort: gate }
