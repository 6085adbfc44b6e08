package zero_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReadmeShowsTheExample(t *testing.T) {
	read := func(file string) string {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		return strings.ReplaceAll(string(text), "\r", "")
	}
	program := strings.NewReplacer("package zero_test", "package main", "func Example()", "func main()").Replace(read("example_test.go"))
	assert.Contains(t, read("../README.md"), "```go\n"+program+"```")
}
