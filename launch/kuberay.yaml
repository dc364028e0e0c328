# A Ray cluster for `mucil learn`, `predict` and `sort`, on KubeRay. See docs/clusters.md.
#
#   kubectl create secret generic mucil-store --from-env-file=store.env    # AWS_ACCESS_KEY_ID and the like
#   kubectl apply -f launch/kuberay.yaml
#   head=$(kubectl get pod -o name -l ray.io/cluster=mucil,ray.io/node-type=head)
#   kubectl exec "$head" -- mucil predict /data/model s3://bucket/photos --out s3://bucket/answers.parquet --ray auto
#
# Replace the image by one of your own that has mucil-jax[ray], and name your volume. For GPUs, the image needs the
# extra cuda12 too, and a worker the limit `nvidia.com/gpu: 1`. This is no RayJob, since that needs Ray's dashboard.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: mucil
  annotations:
    ray.io/overwrite-container-cmd: "true" # Ours starts Ray without usage reports and without the dashboard.
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token # KubeRay makes a secret, and gives it to every pod.
  headGroupSpec:
    rayStartParams: {}
    template:
      spec:
        automountServiceAccountToken: false
        volumes:
          - name: data # The model, and the cache from which a lesson resumes. Workers need neither.
            persistentVolumeClaim: { claimName: mucil-data }
        containers:
          - name: head
            image: &image example.org/mucil-jax:0.1.0
            command: [python, -m, mucil_jax.runtime.ray_start]
            # The head's cores are left to the command itself.
            args: [--block, "--node-ip-address=$(POD_IP)", --node-manager-port=6380, --head, --port=6379, --num-cpus=0]
            env:
              - &pod-ip { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
              - { name: MUCIL_CACHE_DIR, value: /data/cache }
            envFrom: &store
              - secretRef: { name: mucil-store, optional: true }
            ports:
              - { name: gcs-server, containerPort: 6379 }
            volumeMounts:
              - { name: data, mountPath: /data }
            resources:
              requests: { cpu: "4", memory: 16Gi }
              limits: { cpu: "4", memory: 16Gi }
            # KubeRay's own probes ask the dashboard's agent.
            readinessProbe: &probe { tcpSocket: { port: 6380 }, initialDelaySeconds: 10, failureThreshold: 12 }
            livenessProbe: *probe
  workerGroupSpecs:
    - groupName: encoders
      replicas: 4
      minReplicas: 0
      maxReplicas: 1000
      rayStartParams: {}
      template:
        spec:
          automountServiceAccountToken: false
          containers:
            - name: worker
              image: *image
              command: [python, -m, mucil_jax.runtime.ray_start]
              args:
                - --block
                - --node-ip-address=$(POD_IP)
                - --node-manager-port=6380
                - --address=$(FQ_RAY_IP):6379 # KubeRay sets this to the head's name.
                - --num-cpus=8
              env: [*pod-ip]
              envFrom: *store
              resources:
                requests: { cpu: "8", memory: 16Gi }
                limits: { cpu: "8", memory: 16Gi }
              readinessProbe: *probe
              livenessProbe: *probe
