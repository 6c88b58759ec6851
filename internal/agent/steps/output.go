package steps

import (
	"context"
	"encoding/base64"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/limits"
)

const outputDeleted = "[muster: this output has been deleted to make room]\n"

// Answer replies to an encoded nodepb.OutputQuery with an encoded api.HostOutput.
func (r *Runner) Answer(_ context.Context, request []byte) []byte {
	answer, err := r.readOutput(request)
	if err != nil {
		answer = &api.HostOutput{Chunks: []*api.OutputChunk{{Unavailable: err.Error()}}}
	}
	return encode(answer)
}

func (r *Runner) readOutput(request []byte) (*api.HostOutput, error) {
	var query nodepb.OutputQuery
	if err := query.UnmarshalVT(request); err != nil {
		return nil, err
	}
	cursor := &nodepb.OutputCursor{Unfinished: map[uint32]uint64{}}
	encoded, err := base64.RawURLEncoding.DecodeString(query.GetCursor())
	if errors.Join(err, cursor.UnmarshalVT(encoded)) != nil {
		return nil, errors.New("the cursor is not one that this host gave out")
	}
	entries, err := r.entries(query.GetRun())
	if err != nil {
		return nil, err
	}

	answer := &api.HostOutput{}
	room := int(min(query.GetMaxBytes(), limits.OutputReplyBytes))
	indexes := slices.Sorted(maps.Keys(cursor.Unfinished))
	for i := cursor.Seen; int64(i) < int64(len(entries)); i++ {
		indexes = append(indexes, i)
	}
	for _, i := range indexes {
		if answer.More = room <= 0; answer.More || int64(i) >= int64(len(entries)) {
			break
		}
		entry, offset := entries[i], cursor.Unfinished[i]
		data, complete, err := r.readAttempt(entry, offset, room)
		if err != nil {
			return nil, err
		}
		if len(data) > 0 {
			chunk := &api.OutputChunk{Step: entry.stepID, Attempt: entry.attempt, Data: data}
			answer.Chunks = append(answer.Chunks, chunk)
			room -= chunk.SizeVT()
		}
		cursor.Seen, cursor.Unfinished[i] = max(cursor.Seen, i+1), offset+uint64(len(data))
		if complete {
			delete(cursor.Unfinished, i)
		}
		answer.More = room <= 0
	}
	answer.Cursor = base64.RawURLEncoding.EncodeToString(encode(cursor))
	return answer, nil
}

// An outputEntry is a copy of what reading an attempt's output needs.
type outputEntry struct {
	stepID, job string
	attempt     uint32
	ended       bool
	size        uint64 // once it has ended
}

func (r *Runner) entries(id string) ([]outputEntry, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	run, ok := r.runs[id]
	if !ok { // reading does not bring a run into memory
		var err error
		if run, err = r.journal.readRun(id); err != nil {
			return nil, err
		}
	}
	entries := make([]outputEntry, len(run.attempts))
	for i, a := range run.attempts {
		entries[i] = outputEntry{a.StepId, a.Job, a.Attempt, a.Result != nil, a.OutputBytes}
	}
	return entries, nil
}

// readAttempt also reports whether nothing will ever follow.
func (r *Runner) readAttempt(entry outputEntry, offset uint64, room int) (data []byte, complete bool, err error) {
	if entry.ended && offset >= entry.size {
		return nil, true, nil
	}
	file, err := os.Open(r.path(outputDir, entry.job))
	switch absent := errors.Is(err, fs.ErrNotExist); {
	case absent && entry.ended:
		return []byte(outputDeleted), true, nil
	case absent:
		return nil, false, nil
	case err != nil:
		return nil, false, err
	}
	defer file.Close()
	data, err = io.ReadAll(io.NewSectionReader(file, int64(offset), int64(room)))
	return data, entry.ended && len(data) < room, err
}
