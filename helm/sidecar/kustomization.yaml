apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: patch.yaml
    # A target matches the Deployment in whichever namespace Cilium has.
    target: {kind: Deployment, name: clustermesh-apiserver}
  # Kustomize does not know the patch's $setElementOrder, so this puts the container last.
  - target: {kind: Deployment, name: clustermesh-apiserver}
    patch: |
      - {op: remove, path: /spec/template/spec/$setElementOrder~1containers}
      - {op: test, path: /spec/template/spec/containers/0/name, value: clustermesh-sync}
      - {op: move, from: /spec/template/spec/containers/0, path: /spec/template/spec/containers/-}
