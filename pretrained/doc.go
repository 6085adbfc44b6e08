// Package pretrained opens a language model or a ResNet, from a folder or the Hugging Face hub, as layers that an engine
// trains. It also reads and writes safetensors for a model of one's own.
//
// An open model holds no weights, and all ranks of a process may share it. Its Specs go to [zero.New], which streams the
// weights in from the files under the engine's budget. [nn.Bind] then joins its Layer to that engine, and Save writes the
// result for transformers, peft or timm. Close the model after its engines.
package pretrained
