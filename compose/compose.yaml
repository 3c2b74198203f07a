# Three Kubernetes clusters in a mesh, a container for each process. See docs/develop/lab.md.
name: clustermesh

x-build: &build
  context: ..
  args: [BASE_IMAGE]

# Docker would otherwise hand the user's HTTP proxy to every container.
x-direct: &direct {NO_PROXY: "*", no_proxy: "*"}

x-container: &container
  image: ${COMPOSE_PROJECT_NAME}-lab
  pull_policy: never
  volumes: ["state:/lab"]
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-healthcheck: &healthcheck
  # HEALTH is a port, a path, and "tls" if need be. The images have no curl, and importing urllib
  # this often would cost more CPU than the servers use.
  test:
    - CMD
    - python
    - -ISc
    - |
      import os, socket
      port, path, *tls = os.environ["HEALTH"].split()
      connection = socket.create_connection((b"127.0.0.1", port))
      if tls:
          import ssl
          connection = ssl._create_unverified_context().wrap_socket(connection)
      connection.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
      status = connection.makefile().readline()
      assert " 200 " in status, status
  interval: 10s
  timeout: 20s
  start_period: 3m

x-server: &server
  <<: *container
  restart: on-failure
  stop_grace_period: 3s
  healthcheck: *healthcheck
  depends_on:
    certificates: {condition: service_completed_successfully}

x-after-demo: &after-demo
  depends_on:
    demo: {condition: service_completed_successfully}

x-etcd: &etcd
  <<: *server
  entrypoint: [python, -m, lab.compose, exec, etcd]
  environment: {HEALTH: 2381 /health, <<: *direct}

x-mesh-etcd: &mesh-etcd
  <<: *etcd
  entrypoint: [python, -m, lab.compose, exec, mesh-etcd]

x-apiserver: &apiserver
  <<: *server
  entrypoint: [python, -m, lab.compose, exec, apiserver]
  environment: {HEALTH: 6443 /readyz tls, <<: *direct}

x-controller-manager: &controller-manager
  <<: [*after-demo, *server]
  entrypoint: [python, -m, lab.compose, exec, controller-manager]
  environment: {HEALTH: 10257 /healthz tls, <<: *direct}

x-coredns: &coredns
  <<: [*after-demo, *server]
  entrypoint: [python, -m, lab.compose, exec, coredns]
  environment: {HEALTH: 8181 /ready, <<: *direct}

x-exporter: &exporter
  <<: [*after-demo, *server]
  entrypoint: [python, -m, lab.compose, exec, exporter]
  healthcheck:
    <<: *healthcheck
    # The exporter is healthy once it has written its sync marker, which follows all its records.
    test:
      - CMD-SHELL
      - . /lab/$$CLUSTER/etcdctl.env && test -n "$$(etcdctl get --prefix cilium/synced/)"

x-sync: &sync
  <<: [*after-demo, *server]
  image: ${COMPOSE_PROJECT_NAME}-sync
  environment: &sync-environment
    <<: *direct
    HEALTH: 9891 /readyz
    CLUSTERMESH_SYNC_HTTP_ADDRESS: 0.0.0.0:9891
    # The debug API is open to the lab's networks, and to the host's loopback.
    CLUSTERMESH_SYNC_DEBUG_ADDRESS: 0.0.0.0:9890
    CLUSTERMESH_SYNC_DEBUG_INSECURE: "true"
    # The lab's Pod addresses are made up, and may be real ones on the host's network.
    CLUSTERMESH_SYNC_PROBE_PEERS: "false"

services:
  certificates:
    <<: *container
    build: {<<: *build, target: lab}
    entrypoint: [python, -m, lab.compose, prepare, "${COMPOSE_PROJECT_NAME}"]
    # It runs as root to chown the volume to the servers' user, and the kubeconfigs to yours.
    user: "0:0"
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER]
    volumes: ["state:/lab", "${KUBECONFIG_DIRECTORY:-./kubeconfigs}:/kubeconfigs"]
    network_mode: none

  demo:
    <<: *container
    entrypoint: [python, -m, lab.compose]
    command: [deploy]
    volumes: ["state:/lab", "../helm/clustermesh-sync/crds:/crds:ro"]
    environment: *direct
    networks: [east, west, north]
    depends_on:
      east-apiserver: {condition: service_healthy}
      east-mesh-etcd: {condition: service_healthy}
      west-apiserver: {condition: service_healthy}
      west-mesh-etcd: {condition: service_healthy}
      north-apiserver: {condition: service_healthy}
      north-mesh-etcd: {condition: service_healthy}

  east-etcd: {<<: *etcd, command: [east], networks: [east]}
  east-apiserver:
    <<: *apiserver
    command: [east]
    networks: [east]
    ports: ["127.0.0.1:16143:6443"]
    depends_on: [east-etcd]
  east-controller-manager: {<<: *controller-manager, command: [east], networks: [east]}
  east-coredns:
    <<: *coredns
    command: [east]
    networks: [east]
    ports: ["127.0.0.1:16153:1053/udp", "127.0.0.1:16153:1053/tcp"]
  east-mesh-etcd: {<<: *mesh-etcd, command: [east], networks: [east, mesh]}
  east-exporter:
    <<: *exporter
    command: [east]
    environment: {CLUSTER: east, <<: *direct}
    networks: [east]
  east-sync:
    <<: *sync
    build: {<<: *build, target: daemon}
    environment:
      <<: *sync-environment
      CLUSTERMESH_SYNC_CLUSTER_NAME: east
      CLUSTERMESH_SYNC_CLUSTERMESH_CONFIG: /lab/east/clustermesh
      KUBECONFIG: /lab/east/kubeconfig
    networks: [east, mesh]
    ports: ["127.0.0.1:16190:9890", "127.0.0.1:16191:9891"]

  west-etcd: {<<: *etcd, command: [west], networks: [west]}
  west-apiserver:
    <<: *apiserver
    command: [west]
    networks: [west]
    ports: ["127.0.0.1:16243:6443"]
    depends_on: [west-etcd]
  west-controller-manager: {<<: *controller-manager, command: [west], networks: [west]}
  west-coredns:
    <<: *coredns
    command: [west]
    networks: [west]
    ports: ["127.0.0.1:16253:1053/udp", "127.0.0.1:16253:1053/tcp"]
  west-mesh-etcd: {<<: *mesh-etcd, command: [west], networks: [west, mesh]}
  west-exporter:
    <<: *exporter
    command: [west]
    environment: {CLUSTER: west, <<: *direct}
    networks: [west]
  west-sync:
    <<: *sync
    environment:
      <<: *sync-environment
      CLUSTERMESH_SYNC_CLUSTER_NAME: west
      CLUSTERMESH_SYNC_CLUSTERMESH_CONFIG: /lab/west/clustermesh
      KUBECONFIG: /lab/west/kubeconfig
    networks: [west, mesh]
    ports: ["127.0.0.1:16290:9890", "127.0.0.1:16291:9891"]

  north-etcd: {<<: *etcd, command: [north], networks: [north]}
  north-apiserver:
    <<: *apiserver
    command: [north]
    networks: [north]
    ports: ["127.0.0.1:16343:6443"]
    depends_on: [north-etcd]
  north-controller-manager: {<<: *controller-manager, command: [north], networks: [north]}
  north-coredns:
    <<: *coredns
    command: [north]
    networks: [north]
    ports: ["127.0.0.1:16353:1053/udp", "127.0.0.1:16353:1053/tcp"]
  north-mesh-etcd: {<<: *mesh-etcd, command: [north], networks: [north, mesh]}
  north-exporter:
    <<: *exporter
    command: [north]
    environment: {CLUSTER: north, <<: *direct}
    networks: [north]
  north-sync:
    <<: *sync
    environment:
      <<: *sync-environment
      CLUSTERMESH_SYNC_CLUSTER_NAME: north
      CLUSTERMESH_SYNC_CLUSTERMESH_CONFIG: /lab/north/clustermesh
      KUBECONFIG: /lab/north/kubeconfig
    networks: [north, mesh]
    ports: ["127.0.0.1:16390:9890", "127.0.0.1:16391:9891"]

networks:
  east:
  west:
  north:
  mesh: {internal: true}

volumes:
  state:
