apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rankscope-agent
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: rankscope, app.kubernetes.io/component: agent}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rankscope, app.kubernetes.io/component: agent}
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false # They would set RANKSCOPE_* variables, which are read as flags.
      nodeSelector: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
      tolerations:
        - operator: Exists # GPU nodes are usually tainted.
      containers:
        - name: agent
          image: rankscope
          args: [agent, --all, --coordinator, rankscope]
          env:
            - {name: RANKSCOPE_DATA, value: /var/lib/rankscope-agent}
            - {name: RANKSCOPE_KEY, value: /etc/rankscope/key}
            - name: RANKSCOPE_HOST
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsUser: 0 # Kubernetes gives added capabilities to no other user.
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH]
            seccompProfile: {type: RuntimeDefault}
            # The default profile lets a process read only those under the same profile.
            appArmorProfile: {type: Unconfined}
          volumeMounts:
            - {name: spool, mountPath: /var/lib/rankscope-agent}
            - {name: key, mountPath: /etc/rankscope, readOnly: true}
      volumes:
        - name: spool
          hostPath: {path: /var/lib/rankscope-agent, type: DirectoryOrCreate}
        - name: key
          secret: {secretName: rankscope-agent-key, defaultMode: 0400}
