package pricing

import (
	"cmp"
	"slices"
	"strings"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/fx"
	"tokenmargin/internal/money"
)

// PlansFile is the content of a plans file.
type PlansFile struct {
	// Currency is the default for plans without one. ApplyDefaultCurrency copies it to them.
	Currency money.Currency `json:"currency,omitzero"`
	// OverheadPercent is added to request cost for retrieval, gateway and moderation. Nil leaves the stored value
	// unchanged; the initial value is 0.
	OverheadPercent *money.Amount `json:"overhead_percent,omitempty"`
	Plans           []Plan        `json:"plans"`
}

// MergePlans returns the plans overridden by newPlans. A plan without EffectiveFrom replaces all versions with its
// name; a plan with it replaces the versions from that day.
func (f PlansFile) MergePlans(newPlans PlansFile) PlansFile {
	merged := PlansFile{OverheadPercent: cmp.Or(newPlans.OverheadPercent, f.OverheadPercent)}
	hasNewDefault := slices.ContainsFunc(newPlans.Plans, func(plan Plan) bool { return plan.Default })
	var nameOrder []string
	for _, storedPlan := range f.Plans {
		nameOrder = append(nameOrder, NormalizeName(storedPlan.Name))
		if !slices.ContainsFunc(newPlans.Plans, func(plan Plan) bool {
			return IsSameName(plan.Name, storedPlan.Name) && plan.EffectiveFrom <= storedPlan.EffectiveFrom
		}) {
			storedPlan.Default = storedPlan.Default && !hasNewDefault
			merged.Plans = append(merged.Plans, storedPlan)
		}
	}
	for _, plan := range newPlans.Plans {
		nameOrder = append(nameOrder, NormalizeName(plan.Name))
		merged.Plans = append(merged.Plans, plan)
	}
	slices.SortStableFunc(merged.Plans, func(a, b Plan) int {
		return cmp.Or(
			slices.Index(nameOrder, NormalizeName(a.Name))-slices.Index(nameOrder, NormalizeName(b.Name)),
			cmp.Compare(a.EffectiveFrom, b.EffectiveFrom),
		)
	})
	return merged
}

// NormalizeName returns name trimmed and in lowercase, for case-insensitive comparison.
func NormalizeName(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

// IsSameName reports whether a and b are equal, ignoring case and surrounding whitespace.
func IsSameName(a, b string) bool {
	return strings.EqualFold(strings.TrimSpace(a), strings.TrimSpace(b))
}

// PlanVersions holds the versions of one plan, sorted by EffectiveFrom.
type PlanVersions []*Plan

// GetName returns the plan's name.
func (v PlanVersions) GetName() string { return v[0].Name }

// GetLatest returns the last version.
func (v PlanVersions) GetLatest() *Plan { return v[len(v)-1] }

// FindVersion returns the version in effect on day, and its exclusive end day.
func (v PlanVersions) FindVersion(day calendar.Day) (*Plan, calendar.Day) {
	for i, nextVersion := range v[1:] {
		if day < nextVersion.EffectiveFrom {
			return v[i], nextVersion.EffectiveFrom
		}
	}
	return v.GetLatest(), calendar.MaxDay
}

// PlanSet indexes plans by name. It is safe for concurrent use.
type PlanSet struct {
	// Source is the plans file that the set was built from.
	Source PlansFile
	// Plans holds the defined plans in the user's order, followed by undefined plans that subscriptions reference.
	Plans []PlanVersions
	// DefaultPlan applies to days without a subscription.
	DefaultPlan    PlanVersions
	indexByName    map[string]int
	overheadFactor money.Amount
	exchangeTable  *fx.Table
}

// NewPlanSet indexes plans, which must be valid, and adds an undefined plan for each other name in subscriptions.
func NewPlanSet(plans PlansFile, subscriptions []Subscription) *PlanSet {
	planSet := &PlanSet{Source: plans, indexByName: map[string]int{}, overheadFactor: money.One}
	if plans.OverheadPercent != nil {
		planSet.overheadFactor = money.One.Add(plans.OverheadPercent.MulRatio(1, 100))
	}
	for _, plan := range (PlansFile{}).MergePlans(plans).Plans {
		planSet.addPlan(plan.PrepareForBilling())
	}
	for _, versions := range planSet.Plans {
		if slices.ContainsFunc(versions, func(plan *Plan) bool { return plan.Default }) {
			planSet.DefaultPlan = versions
		}
	}
	if planSet.DefaultPlan == nil {
		planSet.DefaultPlan = PlanVersions{NewPlaceholderPlan(NoPlan)}
		// Revenue is unknown until there are both plans and subscriptions.
		if len(plans.Plans) == 0 || len(subscriptions) == 0 {
			planSet.DefaultPlan[0].status = statusUndefined
		}
	}
	for _, subscription := range subscriptions {
		if planSet.FindPlan(subscription.Plan) == nil {
			planSet.addPlan(&Plan{Name: subscription.Plan, status: statusUndefined})
		}
	}
	return planSet
}

func (s *PlanSet) addPlan(plan *Plan) {
	i, exists := s.indexByName[NormalizeName(plan.Name)]
	if !exists {
		i = len(s.Plans)
		s.Plans = append(s.Plans, nil)
		s.indexByName[NormalizeName(plan.Name)] = i
	} else {
		plan.Name = s.Plans[i].GetName()
	}
	s.Plans[i] = append(s.Plans[i], plan)
}

// GetUnattributedPlan returns the plan for requests without a customer. Their revenue is 0, or unknown while no plans
// are defined.
func (s *PlanSet) GetUnattributedPlan() PlanVersions {
	plan := NewPlaceholderPlan(UnattributedPlan)
	if len(s.Source.Plans) == 0 {
		plan.status = statusUndefined
	}
	return PlanVersions{plan}
}

// FindPlan returns the versions of the named plan, or nil.
func (s *PlanSet) FindPlan(name string) PlanVersions {
	if i, exists := s.indexByName[NormalizeName(name)]; exists {
		return s.Plans[i]
	}
	return nil
}

// ListNames returns the names of all plans.
func (s *PlanSet) ListNames() (names []string) {
	for _, versions := range s.Plans {
		names = append(names, versions.GetName())
	}
	return names
}

// ApplyOverhead returns cost increased by OverheadPercent.
func (s *PlanSet) ApplyOverhead(cost money.Amount) money.Amount { return cost.Mul(s.overheadFactor) }

// ComputeCOGS returns requestCost with overhead, plus paymentFees and sharedCost, which have no overhead.
func (s *PlanSet) ComputeCOGS(requestCost, paymentFees, sharedCost money.Amount) money.Amount {
	return s.ApplyOverhead(requestCost).Add(paymentFees).Add(sharedCost)
}

// NeedsConversationTaskCounts reports whether any plan meters conversations or tasks.
func (s *PlanSet) NeedsConversationTaskCounts() bool {
	return slices.ContainsFunc(s.Source.Plans, func(plan Plan) bool { return plan.NeedsConversationTaskCounts() })
}

// MergePlans returns a new PlanSet in which newPlans override the receiver's plans.
func (s *PlanSet) MergePlans(newPlans PlansFile) *PlanSet {
	newPlans.Plans = slices.Clone(newPlans.Plans)
	for i := range newPlans.Plans {
		newPlans.Plans[i].Currency = s.ResolveCurrency(&newPlans.Plans[i])
	}
	mergedSet := NewPlanSet(s.Source.MergePlans(newPlans), nil).SetExchangeTable(s.exchangeTable)
	for _, versions := range s.Plans {
		if mergedSet.FindPlan(versions.GetName()) == nil {
			mergedSet.addPlan(versions[0])
		}
	}
	if !mergedSet.DefaultPlan[0].IsDefined() {
		mergedSet.DefaultPlan = s.DefaultPlan
	}
	return mergedSet
}
