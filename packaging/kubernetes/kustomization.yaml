apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [sealpipe.yaml]
# The map's name holds a digest of the file, so a change restarts the pods one by one.
configMapGenerator:
  - name: sealpipe
    files: [sealpipe.toml]
images:
  - name: sealpipe
    newName: registry.example/sealpipe
    newTag: 0.1.0
