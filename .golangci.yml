version: "2"

linters:
  default: standard
  enable:
    - bidichk
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    depguard: # Imports point down the table of folders in docs/architecture.md.
      rules:
        front-ends:
          files: ["!$test", "${base-path}/{internal/train,pretrained,internal/model,internal/data,ops,zero,internal/engine,chunk,clip,offload,optim,comm,internal/format,internal/backend,internal/ranks,internal/host,internal/fault,device}/**"]
          deny:
            - {pkg: github.com/zeroshard/zeroshard/cmd, desc: it is a higher layer}
            - {pkg: github.com/zeroshard/zeroshard/plan, desc: it is a higher layer}
            - {pkg: github.com/zeroshard/zeroshard/internal/bridge, desc: it is a higher layer}
        trainers:
          files: ["!$test", "${base-path}/{pretrained,internal/model,internal/data,ops,zero,internal/engine,chunk,clip,offload,optim,comm,internal/format,internal/backend,internal/ranks,internal/host,internal/fault,device}/**"]
          deny:
            - {pkg: github.com/zeroshard/zeroshard/internal/train, desc: it is a higher layer}
        pretrained:
          files: ["!$test", "${base-path}/{internal/model,internal/data,ops,zero,internal/engine,chunk,clip,offload,optim,comm,internal/format,internal/backend,internal/ranks,internal/host,internal/fault,device}/**"]
          deny:
            - {pkg: github.com/zeroshard/zeroshard/pretrained, desc: it is a higher layer}
        models:
          files: ["!$test", "${base-path}/{ops,zero,internal/engine,chunk,clip,offload,optim,comm,internal/format,internal/backend,internal/ranks,internal/host,internal/fault,device}/**"]
          deny:
            - {pkg: github.com/zeroshard/zeroshard/internal/model, desc: it is a higher layer}
            - {pkg: github.com/zeroshard/zeroshard/internal/data, desc: it is a higher layer}
        layers:
          files: ["!$test", "${base-path}/{zero,internal/engine,chunk,clip,offload,optim,comm,internal/format,internal/backend,internal/ranks,internal/host,internal/fault,device}/**"]
          deny:
            - {pkg: github.com/zeroshard/zeroshard/ops, desc: it is a higher layer}
        zero:
          files: ["!$test", "${base-path}/{internal/engine,chunk,clip,offload,optim,comm,internal/format,internal/backend,internal/ranks,internal/host,internal/fault,device}/**"]
          deny:
            - {pkg: github.com/zeroshard/zeroshard/zero, desc: it is a higher layer}
        engine:
          files: ["!$test", "${base-path}/{chunk,clip,offload,optim,comm,internal/format,internal/backend,internal/ranks,internal/host,internal/fault,device}/**"]
          deny:
            - {pkg: github.com/zeroshard/zeroshard/internal/engine, desc: it is a higher layer}
        chunks:
          files: ["!$test", "${base-path}/{comm,internal/format,internal/backend,internal/ranks,internal/host,internal/fault,device}/**"]
          deny:
            - {pkg: github.com/zeroshard/zeroshard/chunk, desc: it is a higher layer}
            - {pkg: github.com/zeroshard/zeroshard/clip, desc: it is a higher layer}
            - {pkg: github.com/zeroshard/zeroshard/offload, desc: it is a higher layer}
            - {pkg: github.com/zeroshard/zeroshard/optim, desc: it is a higher layer}
        comm:
          files: ["!$test", "${base-path}/{internal/backend,internal/ranks,internal/host,internal/fault,device}/**"]
          deny:
            - {pkg: github.com/zeroshard/zeroshard/comm, desc: it is a higher layer}
            - {pkg: github.com/zeroshard/zeroshard/internal/format, desc: it is a higher layer}
        autograd:
          files: ["!$test", "${base-path}/ops/*.go"]
          deny:
            - {pkg: github.com/zeroshard/zeroshard/zero, desc: only ops/nn joins ops to the engine}
    misspell:
      mode: restricted # comments only
    nolintlint:
      require-explanation: true
      require-specific: true
    staticcheck:
      dot-import-whitelist: # avo's language for writing assembly
        - github.com/mmcloughlin/avo/build
        - github.com/mmcloughlin/avo/operand
        - github.com/mmcloughlin/avo/reg
  exclusions:
    presets:
      - std-error-handling # printing, and closing what was only read
    rules:
      - path: ^internal/backend/gpu/ # These fail only if the GPU has, which its next call reports.
        linters: [errcheck]
        source: cu\.\w+(Destroy|Free|Unload|Release|PopCurrent)\(
      - path: ^(internal/model/chat/jinja/run|zero/failure_test)\.go$ # A function in a table has the table's signature.
        linters: [unparam]
        text: \$\d+ - result .* is always nil
      - path: (^|/)gen/
        linters: [revive]
        text: dot-imports

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
