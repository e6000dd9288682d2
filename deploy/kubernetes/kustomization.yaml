# docs/deploy.md has the steps, which include making the two Secrets.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rankscope
resources: [namespace.yaml, coordinator.yaml, agent.yaml]
images:
  - name: rankscope
    newName: rankscope # Where you pushed the image of deploy/Containerfile.
    newTag: 0.1.0
