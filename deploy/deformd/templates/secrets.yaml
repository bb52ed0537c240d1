{{- $given := .Values.credentials }}
{{- if ne (empty $given.serverSecret) (empty $given.clientSecret) }}
{{- fail "name both credentials.serverSecret and credentials.clientSecret, or neither" }}
{{- end }}
{{- if not $given.serverSecret }}
{{- $name := include "deformd.name" . }}
{{- $namespace := .Release.Namespace }}

{{- /* What is in the cluster stays. A secret that was deleted is made anew. */}}
{{- $kept := dict }}
{{- range list "ca" "server" "client" }}
{{- $_ := set $kept . ((lookup "v1" "Secret" $namespace (print $name "-" .)).data | default dict) }}
{{- end }}

{{- $ca := "" }}
{{- if $kept.ca }}
{{- $ca = buildCustomCert (index $kept.ca "tls.crt") (index $kept.ca "tls.key") }}
{{- else }}
{{- $ca = genCA (print $name " CA") 3650 }}
{{- end }}

{{- $names := $given.extraNames }}
{{- range list $name (print $name "-headless") }}
{{- $service := print . "." $namespace ".svc" }}
{{- $names = concat $names (list . (print . "." $namespace) $service (print $service "." $given.clusterDomain)) }}
{{- end }}

{{- $secrets := dict "ca" (dict "tls.crt" (b64enc $ca.Cert) "tls.key" (b64enc $ca.Key)) }}
{{- range $role, $hosts := dict "server" $names "client" list }}
{{- $data := get $kept $role }}
{{- if not (and $kept.ca (hasKey $data "tls.key")) }}
{{- $pair := genSignedCert $role nil $hosts 730 $ca }}
{{- $data = merge (dict "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) "ca.crt" (b64enc $ca.Cert)) $data }}
{{- end }}
{{- $_ := set $secrets $role $data }}
{{- end }}
{{- $_ := set $secrets.client "token" ($secrets.client.token | default (randAlphaNum 43 | b64enc)) }}

{{- range $role, $data := $secrets }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-{{ $role }}
  labels: {{- include "deformd.labels" $ | nindent 4 }}
data: {{ toJson $data }}
{{- end }}
{{- end }}
