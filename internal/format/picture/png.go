package picture

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"image"
	"image/png"
	"io"
)

const pngSignature = "\x89PNG\r\n\x1a\n"

// readPNG reads chunks up to the first of pixel data. Transparency by colour is left out with the metadata.
func (f *preamble) readPNG(r *bufio.Reader) error {
	const checksum = 4
	f.decode = png.Decode
	err := f.keep(nil, r, int64(len(pngSignature)))
	label := make([]byte, 8)
	for err == nil && string(label[4:]) != "IDAT" {
		if _, err := io.ReadFull(r, label); err != nil {
			return err
		}
		switch n := int64(binary.BigEndian.Uint32(label)); string(label[4:]) {
		case "IHDR", "PLTE":
			err = f.keep(label, r, n+checksum)
		case "IDAT":
			f.tables = append(f.tables, label...)
		case "eXIf":
			f.orientation, err = readOrientation(r, n+checksum)
		case "CgBI":
			err = png.UnsupportedError("Apple's CgBI variant")
		default:
			_, err = io.CopyN(io.Discard, r, n+checksum)
		}
	}
	if err != nil {
		return err
	}
	config, err := png.DecodeConfig(bytes.NewReader(f.tables))
	if err != nil {
		return err
	}
	f.Bounds = image.Rect(0, 0, config.Width, config.Height)

	const coloured, paletted, grey = 2, 3, 0 // a bit of the colour type, and two of its values
	depth, kind, interlaced := f.tables[24], f.tables[25], f.tables[28] != 0
	f.Channels = 1
	if kind&coloured != 0 {
		f.Channels = 3
	}
	pixel := int64(max(depth/8, 1))
	if kind != grey && kind != paletted {
		pixel *= 4
	}
	rows := int64(config.Height) + 3 // the decoder works in two more, and the allocator rounds them up
	if interlaced {
		rows = 2*rows + 1 // the seven passes are decoded apart, each with its own two rows
	}
	f.Bytes = pixel * int64(config.Width) * rows
	return nil
}
