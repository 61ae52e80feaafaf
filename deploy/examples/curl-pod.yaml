# The same as wait-pod.yaml, for any image with a shell and curl 7.84 or later.
apiVersion: v1
kind: Pod
metadata:
  name: gated-by-curl
spec:
  nodeSelector:
    nvidia.com/gpu.present: "true"
  securityContext:
    runAsNonRoot: true
    runAsUser: 65534
    seccompProfile:
      type: RuntimeDefault
  # The stand-in workload ignores SIGTERM.
  terminationGracePeriodSeconds: 1
  initContainers:
    - name: wait-for-gpus
      image: curlimages/curl:8.11.1
      command:
        - sh
        - -c
        - |
          # Process 1 ignores a signal that it has no handler for.
          trap 'exit 1' TERM
          while true; do
            answer=$(curl --silent --show-error --noproxy '*' --max-time 10 \
              --write-out '\n%{http_code} from %header{x-node-name}' "$EXPORTER_URL/readyz?wait=5s")
            [ "$answer" = "$last" ] || echo "$answer"
            last=$answer
            # Another node's 200 says nothing about this one.
            case $answer in *"200 from $NODE_NAME") exit 0 ;; esac
            sleep 1
          done
      env:
        - name: EXPORTER_URL
          value: http://gpu-readiness-exporter.gpu-readiness.svc:10940
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
      securityContext: &unprivileged
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
  containers:
    - name: workload
      image: busybox:1.37
      command: [sleep, infinity]
      securityContext: *unprivileged
