# docs/deployment.md has the steps. The pods start once the secret `ibwatch-token` exists.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ibwatch
resources: [namespace.yml, daemonset.yml, follower.yml, podmonitor.yml, rules.yml]

# Built from deploy/Containerfile; none is published.
images:
  - {name: ibwatch, newName: registry.example.com/ibwatch, newTag: 0.1.0}

# kube-prometheus-stack takes only the monitors and rules that bear the name of its Helm release.
labels:
  - pairs: {release: kube-prometheus-stack}
