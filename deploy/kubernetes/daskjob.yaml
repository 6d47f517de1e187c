# One build on a cluster that the Dask operator starts, and removes afterwards.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: rerank
spec:
  job:
    spec:
      # The default would repeat a permanent error for ever, with the workers still up.
      restartPolicy: Never
      activeDeadlineSeconds: 43200
      automountServiceAccountToken: false
      containers:
        - name: driver
          image: dask-rerank:0.1.0
          # The operator sets DASK_SCHEDULER_ADDRESS, here and in the workers.
          command: [dask-rerank, build, "s3://my-bucket/features.zarr", --index, "s3://my-bucket/index", --json]
          env:
            # The scheduler's pod may still be pulling its image.
            - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 600s}
          envFrom:
            - secretRef: {name: rerank-s3}
          resources:
            limits: {cpu: "1", memory: 4Gi}
          securityContext: &unprivileged
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
  cluster:
    spec:
      worker:
        replicas: 4
        spec:
          automountServiceAccountToken: false
          containers:
            - name: worker
              image: dask-rerank:0.1.0
              command: [dask, worker, $(DASK_SCHEDULER_ADDRESS)]
              args: [--name, $(DASK_WORKER_NAME), --host, $(POD_IP), --nthreads, "4", --memory-limit, 4GB, --dashboard-address, "127.0.0.1:0"]
              env: &own_address
                - name: POD_IP
                  valueFrom:
                    fieldRef: {fieldPath: status.podIP}
              envFrom:
                - secretRef: {name: rerank-s3}
              resources:
                limits: {cpu: "4", memory: 4Gi}
              securityContext: *unprivileged
      scheduler:
        spec:
          automountServiceAccountToken: false
          containers:
            - name: scheduler
              image: dask-rerank:0.1.0
              command: [dask, scheduler]
              args: [--host, $(POD_IP), --port, "8786", --dashboard-address, "127.0.0.1:0"]
              env: *own_address
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
              readinessProbe:
                tcpSocket: {port: tcp-comm}
              resources:
                limits: {cpu: "1", memory: 2Gi}
              securityContext: *unprivileged
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: rerank
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
