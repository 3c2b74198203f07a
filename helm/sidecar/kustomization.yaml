apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: patch.yaml
    # A target matches the Deployment in whichever namespace Cilium has.
    target: {kind: Deployment, name: clustermesh-apiserver}
