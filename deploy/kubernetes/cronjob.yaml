# A nightly rebuild in one pod. It needs no operator.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: rerank-rebuild
spec:
  schedule: "30 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: 43200
      backoffLimit: 3 # each retry resumes
      podFailurePolicy:
        rules:
          # No retry mends settings, input or a limit, and one after a conflict would undo a rollback.
          - action: FailJob
            onExitCodes: {operator: In, values: [2, 3, 4, 5, 9]}
          - action: Ignore
            onPodConditions:
              - {type: DisruptionTarget, status: "True"}
      template:
        metadata:
          labels:
            app.kubernetes.io/name: rerank-rebuild
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          containers:
            - name: build
              image: dask-rerank:0.1.0
              # Threads and the memory limit follow the container's limits.
              command: [dask-rerank, build, "s3://my-bucket/features.zarr", --index, "s3://my-bucket/index", --json]
              envFrom:
                - secretRef: {name: rerank-s3}
              resources:
                limits: {cpu: "8", memory: 8Gi}
              securityContext:
                runAsNonRoot: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
