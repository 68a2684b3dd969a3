{{- if eq (.Values.platform | default "") "openshift" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "cudafit.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "cudafit.labels" . | nindent 4 }}
---
{{- /* No lesser constraint admits host paths together with the SELinux type that may write to them. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "cudafit.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "cudafit.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:openshift:scc:privileged
subjects:
  - kind: ServiceAccount
    name: {{ include "cudafit.name" . }}
    namespace: {{ .Release.Namespace }}
{{- end }}
