version: "2"

linters:
  default: standard
  enable:
    - bidichk
    - copyloopvar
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
