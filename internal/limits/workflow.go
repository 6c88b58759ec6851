package limits

import "time"

// Bounds on a workflow and on the plan that it expands to.
const (
	// WorkflowBytes fits a generated file of 10,000 steps several times over.
	WorkflowBytes = 4 << 20
	// PlanNodes counts steps and groups after loops and uses are expanded.
	PlanNodes = 100_000
	// PlanBytes keeps a plan within one log entry.
	PlanBytes = 6 << 20
	// PlanFiles is how many files one workflow may name.
	PlanFiles = 1000
	// WorkflowParams is how many parameters one workflow may declare.
	WorkflowParams = 256
	// WorkflowEnumValues is how many choices one parameter may list.
	WorkflowEnumValues = 1000
	// WorkflowReadBytes bounds the text that loops and uses make the compiler
	// read again, whether or not it reaches the plan.
	WorkflowReadBytes = 16 * PlanBytes
	// WorkflowUseDepth is how long a chain of workflows using one another may be.
	WorkflowUseDepth = 16
	// WorkflowTreeDepth is how deeply the compiler nests sequence and parallel
	// nodes for one list. Order below that stays as dependencies, which keeps
	// compiling linear.
	WorkflowTreeDepth = 32
	// WorkflowNameBytes bounds the name of a workflow, step or parameter.
	WorkflowNameBytes = 64
	// ArgumentBytes is just under what Linux allows one argument or
	// environment variable.
	ArgumentBytes = 127 << 10
	// PushTemplateBytes bounds a pushed file that is a template, which the
	// leader reads whole.
	PushTemplateBytes = 4 << 20
	// StepAttempts bounds a step's retries.
	StepAttempts = 1000
	// WorkflowDuration bounds every timeout, pause and silence.
	WorkflowDuration = 30 * 24 * time.Hour
)

// Bounds on stored workflows, whose text every server keeps in memory.
const (
	// Templates is how many names may be stored.
	Templates = 1000
	// TemplateVersions is how many versions of each are kept; the oldest go first.
	TemplateVersions = 50
	// TemplateTotalBytes bounds all versions together, without their files.
	TemplateTotalBytes = 64 << 20
	// RecordedRuns is how many runs one `workflow record` may join.
	RecordedRuns = 200
)
