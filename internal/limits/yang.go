package limits

import "time"

// YANG modules, and the data that they model.
const (
	// SchemaBytes bounds the text of a store's modules, which is one log entry.
	SchemaBytes = 6 << 20
	// SchemaBlocks bounds the opening braces in one module, and so the recursion of its parser.
	SchemaBlocks = 100_000
	// SchemaDepth bounds how statements, groupings, typedefs, identities and expressions nest. A
	// list is two levels of a store, so any modelled tree fits ConfigDepth.
	SchemaDepth = ConfigDepth/2 - 1
	// SchemaSteps bounds the nodes and types that modules expand to, since groupings and unions
	// that use each other grow exponentially.
	SchemaSteps = 500_000
	// SchemaExpressionBytes bounds one pattern or XPath expression.
	SchemaExpressionBytes = 16 << 10
	// SchemaPatternSize bounds the instructions that all of a store's patterns compile to.
	SchemaPatternSize = 2_000_000
	// SchemasCompiled is how many stores' schemas a server keeps ready for use.
	SchemasCompiled = 64
	// SchemaRetry is how long the controller waits to judge queued edits again, if the log was too
	// busy to take its verdict.
	SchemaRetry = 100 * time.Millisecond
	// XPathSteps bounds the nodes that the expressions of one validation visit, besides one for
	// every four bytes of the tree. It takes a few seconds to reach.
	XPathSteps = 20_000_000
)
