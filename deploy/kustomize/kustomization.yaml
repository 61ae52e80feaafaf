apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - exporter.yaml
images:
  # No image is published. Build deploy/Containerfile, push it, and name it in newName.
  - name: localhost/gpu-readiness-exporter
    newName: localhost/gpu-readiness-exporter
