package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// This file is the harness for llama.cpp.

// llamaProgram returns the path of one of llama.cpp's programs, or skips the test.
func llamaProgram(t *testing.T, name string) string {
	t.Helper()
	dir := os.Getenv("ZEROSHARD_LLAMA_CPP")
	if dir == "" {
		t.Skip("ZEROSHARD_LLAMA_CPP does not name an environment with llama.cpp")
	}
	return filepath.Join(dir, "bin", name)
}

// exportGGUF returns the path of a new file.
func exportGGUF(t *testing.T, model, flags string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "model.gguf")
	succeed(t, with("export "+flags, model, "--out", file))
	return file
}

// A llamaServer has one file loaded, until the test ends.
type llamaServer struct {
	t      *testing.T
	client *http.Client
}

// serve keeps keys and values in float32, so that only the file's own precision rounds anything.
func serve(t *testing.T, file string) llamaServer {
	t.Helper()
	socket := filepath.Join(t.TempDir(), "s.sock")
	flags := "--offline --threads 1 --parallel 1 --ctx-size 256 --no-warmup --fit off --flash-attn off --cache-type-k f32 --cache-type-v f32"
	command := exec.CommandContext(t.Context(), llamaProgram(t, "llama-server"), with(flags, "--host", socket, "--model", file)...)
	var log bytes.Buffer
	command.Stderr = &log
	require.NoError(t, command.Start())
	ended := make(chan struct{})
	go func() {
		_ = command.Wait() // The test's end kills it.
		close(ended)
	}()
	t.Cleanup(func() { <-ended })

	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	s := llamaServer{t, &http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}}
	for {
		if response, err := s.client.Get("http://llama/health"); err == nil {
			if _ = response.Body.Close(); response.StatusCode == http.StatusOK {
				return s
			}
		}
		select {
		case <-ended:
			t.Fatalf("llama.cpp did not load the file: %s", &log)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (s llamaServer) post(path string, request map[string]any, answer any) {
	s.t.Helper()
	body, err := json.Marshal(request)
	require.NoError(s.t, err)
	response, err := s.client.Post("http://llama"+path, "application/json", bytes.NewReader(body))
	require.NoError(s.t, err)
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	require.NoError(s.t, err)
	require.Equal(s.t, http.StatusOK, response.StatusCode, "%s", body)
	require.NoError(s.t, json.Unmarshal(body, answer))
}

// tokenize includes what llama.cpp puts before a text.
func (s llamaServer) tokenize(text string) []int32 {
	s.t.Helper()
	var answer struct{ Tokens []int32 }
	s.post("/tokenize", map[string]any{"content": text, "add_special": true}, &answer)
	return append([]int32(nil), answer.Tokens...)
}

// prompt returns the ids with which llama.cpp asks for a reply.
func (s llamaServer) prompt(messages []map[string]any) []int32 {
	s.t.Helper()
	var answer struct{ Prompt string }
	s.post("/apply-template", map[string]any{"messages": messages}, &answer)
	return s.tokenize(answer.Prompt)
}

// next returns the likeliest token to follow some, and the logarithm of its probability. Asking for one at a time gets
// past end tokens, and past bytes that are no text.
func (s llamaServer) next(ids []int32) (int32, float64) {
	s.t.Helper()
	const letter = 70 // an ASCII letter in the tiny tokenizers, since the server refuses to return half a character
	var answer struct {
		Steps []struct {
			Top []struct {
				ID      int32
				LogProb float64
			} `json:"top_logprobs"`
		} `json:"completion_probabilities"`
	}
	s.post("/completion", map[string]any{"prompt": ids, "n_predict": 1, "n_probs": 1, "logit_bias": [][]int{{letter, 1000}}}, &answer)
	require.Len(s.t, answer.Steps, 1)
	return answer.Steps[0].Top[0].ID, answer.Steps[0].Top[0].LogProb
}

// stopsAt reports whether llama.cpp ends a text when it is made to choose a token.
func (s llamaServer) stopsAt(id int) bool {
	s.t.Helper()
	var answer struct {
		Stop string `json:"stop_type"`
	}
	s.post("/completion", map[string]any{"prompt": "the", "n_predict": 2, "logit_bias": [][]int{{id, 1000}}}, &answer)
	return answer.Stop == "eos"
}
