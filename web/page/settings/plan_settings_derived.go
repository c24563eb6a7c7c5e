package settings

import (
	"slices"

	"tokenmargin/internal/config"
	"tokenmargin/internal/pricing"
)

// planOrigin describes a plan's relation to the plans derived from Stripe.
type planOrigin struct {
	// isDerived is true for a plan derived from Stripe; overridesDerived for a user-defined plan that replaces one.
	isDerived, overridesDerived bool
	notes                       []string
}

// getPlanOrigins returns the plan origins, keyed by normalized plan name.
func getPlanOrigins(config *config.Config) map[string]planOrigin {
	origins := map[string]planOrigin{}
	for key, notes := range config.DeriveFromBilling().NotesByPlan {
		if config.HasUserPlan(key) {
			origins[key] = planOrigin{overridesDerived: true}
		} else {
			origins[key] = planOrigin{isDerived: true, notes: notes}
		}
	}
	return origins
}

// newOverrideEdit returns applyToPlans extended for plans derived from Stripe. A single user-defined version overrides
// all derived versions, so the other versions are copied to preserve historical revenue.
func (form planForm) newOverrideEdit(effectivePlans []pricing.Plan) func(pricing.PlansFile) pricing.PlansFile {
	return func(userPlans pricing.PlansFile) pricing.PlansFile {
		hasSameName := func(plan pricing.Plan) bool { return pricing.IsSameName(plan.Name, form.plan.Name) }
		if !slices.ContainsFunc(userPlans.Plans, hasSameName) {
			isEditing := pricing.IsSameName(form.editedVersion.name, form.plan.Name)
			for _, plan := range effectivePlans {
				if hasSameName(plan) && (isEditing || plan.EffectiveFrom < form.plan.EffectiveFrom) {
					userPlans.Plans = append(slices.Clip(userPlans.Plans), plan)
				}
			}
		}
		return form.applyToPlans(userPlans)
	}
}
