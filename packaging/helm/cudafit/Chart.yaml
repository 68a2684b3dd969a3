apiVersion: v2
name: cudafit
description: Gives every GPU container the newest CUDA driver libraries that work on its node
type: application
version: 0.3.0
appVersion: "0.3.0"
keywords: [cuda, gpu, nri, nvidia]
