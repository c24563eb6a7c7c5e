package calendar

import "testing"

func TestMonthArithmeticMatchesTimePackage(t *testing.T) {
	for day := Day(-800); day < 60_000; day++ {
		actual := day.GetMonth().
			String()
		expected := day.ToTime().
			Format("2006-01")
		if actual != expected ||
			day.GetDayOfMonth() != day.ToTime().Day() {
			t.Fatalf("%s is day %d of %s", day, day.GetDayOfMonth(), actual)
		}
	}
}

func TestGetNthDayClampsToMonthEnd(t *testing.T) {
	if actual := NewDay(2028, 2, 1).GetMonth().GetNthDay(31).String(); actual != "2028-02-29" {
		t.Errorf("the 31st of February 2028 is %s", actual)
	}
}
