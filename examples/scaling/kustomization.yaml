# kubectl create secret generic sealpipe --from-env-file secrets.env
#     with KAFKA_SERVERS, KAFKA_PASSWORD, REDIS_URL, REDIS_PASSWORD and REDACTION_KEY
# kubectl create configmap sealpipe-policies --from-file policies/
#     with security.pub, and registry.json, gate-keys.json and gate.json with their signatures
# kubectl apply --kustomize examples/scaling
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../packaging/kubernetes, disruption.yaml]
replicas:
  - { name: sealpipe, count: 3 }
configMapGenerator:
  - name: sealpipe
    behavior: replace
    files: [sealpipe.toml]
patches:
  - path: replica.yaml
  # Events come from Kafka, so the service only names the pods.
  - target: { kind: Service }
    patch: |
      - { op: replace, path: /spec/ports, value: [{ name: metrics, port: 8686 }] }
      - { op: add, path: /spec/clusterIP, value: None }
