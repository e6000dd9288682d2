apiVersion: v1
kind: Service
metadata:
  name: rankscope
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: rankscope, app.kubernetes.io/component: coordinator}
  ports:
    - {name: mesh, port: 7420}
    - {name: http, port: 7421}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rankscope
spec:
  serviceName: rankscope
  replicas: 1 # A store has one owner. Agents spool while it is away.
  selector:
    matchLabels: {app.kubernetes.io/name: rankscope, app.kubernetes.io/component: coordinator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rankscope, app.kubernetes.io/component: coordinator}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # They would set RANKSCOPE_* variables, which are read as flags.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          image: rankscope
          args: [coordinator, --http, ":7421"]
          env: # As variables, they also serve `kubectl exec rankscope-0 -- rankscope why`.
            - {name: RANKSCOPE_DATA, value: /var/lib/rankscope/data}
            - {name: RANKSCOPE_KEY, value: /etc/rankscope/key}
            - {name: RANKSCOPE_HTTP_HOST, value: "rankscope,rankscope.rankscope,rankscope.rankscope.svc"}
          ports:
            - {name: mesh, containerPort: 7420}
            - {name: http, containerPort: 7421}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/rankscope}
            - {name: key, mountPath: /etc/rankscope, readOnly: true}
            - {name: scratch, mountPath: /tmp} # SQLite sorts large results here.
      volumes:
        - name: key
          secret: {secretName: rankscope-key, defaultMode: 0440}
        - name: scratch
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi} # Twice the default of --max-disk.
