# Undoes patch.yaml.
spec:
  template:
    spec:
      containers:
        - {name: clustermesh-sync, $patch: delete}
      volumes:
        - {name: clustermesh-sync-peers, $patch: delete}
        - {name: clustermesh-sync-sources, $patch: delete}
