{{- $policy := .Values.networkPolicy | default dict }}
{{- if and $policy.enabled (not .Values.hostNetwork) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "cudafit.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "cudafit.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "cudafit.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: metrics
      from:
        - namespaceSelector:
            matchExpressions:
              - key: kubernetes.io/metadata.name
                operator: In
                values: {{ append ($policy.namespaces | default list) .Release.Namespace | uniq | toJson }}
{{- end }}
