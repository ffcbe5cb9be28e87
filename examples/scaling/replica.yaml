apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sealpipe
spec:
  template:
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: sealpipe
      containers:
        - name: sealpipe
          resources:
            requests: { cpu: "2", memory: 1Gi }
            limits: { cpu: "4", memory: 2Gi }
          volumeMounts:
            - { name: policies, mountPath: /etc/sealpipe-policies, readOnly: true }
      volumes:
        - name: policies
          configMap: { name: sealpipe-policies }
