# Two replicas with a GPU each. For CPUs, use the image of Dockerfile and remove the nvidia.com/gpu lines.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: layad
spec:
  replicas: 2
  # An update then needs no spare GPU.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app: layad}
  template:
    metadata:
      labels: {app: layad}
    spec:
      automountServiceAccountToken: false
      # Otherwise a service named `laya` would set LAYA_PORT to a URL.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: layad
          # Built from Dockerfile.cuda, and pushed to a registry of yours.
          image: registry.example.com/layad:cuda
          args: [serve]
          envFrom:
            - secretRef: {name: layad}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits:
              memory: 8Gi
              nvidia.com/gpu: 1
          # Up to half an hour, since a new pod downloads the weights.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            failureThreshold: 360
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # The service must stop sending requests before the port closes.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: layad
spec:
  selector: {app: layad}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
# For the proxy and routing, whose state belongs to a replica.
apiVersion: v1
kind: Service
metadata:
  name: layad-sticky
spec:
  selector: {app: layad}
  sessionAffinity: ClientIP
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: layad
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: layad}
