package corpus

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFingerprintIsOfTheSamplesAlone(t *testing.T) {
	of := func(name, content string) uint64 {
		return build(t, file(t, name, content), options(t, 8)).Fingerprint()
	}
	text := of("a.txt", "some words here")
	assert.Equal(t, text, of("b.jsonl", `{"text": "some words here"}`))
	assert.NotEqual(t, text, of("a.txt", "some wordz here"))
	assert.NotEqual(t, of("a.jsonl", `{"prompt": "x", "completion": "yz"}`), of("a.jsonl", `{"prompt": "xy", "completion": "z"}`))
}
