// Draws the charts that the server describes in data-chart. See ui/chart.go.

/**
 * @typedef {{title: string, unit?: string, min?: number, max?: number, fit?: boolean}} Axis
 * @typedef {{x: number, y: number | null, text?: string, title?: string, tone?: string, link?: string}} Point
 * @typedef {{name: string, shape: string, tone?: string, stacked?: boolean, labels?: boolean, points: Point[] | null}} Series
 * @typedef {{x?: number, y?: number, label: string}} Marker
 * @typedef {{x: Axis, y: Axis, categories?: string[], horizontal?: boolean, series: Series[] | null, marks?: Marker[], moneyPrefix: string, moneyDecimals: number}} Chart
 * @typedef {{seriesIndex: number, dataIndex: number, name: string, color: string}} PointEvent
 * @typedef {{setOption(option: object, replace: boolean): void, resize(): void, dispose(): void, on(event: string, handler: (event: PointEvent) => void): void}} ChartInstance
 */

const { echarts } = /** @type {{echarts: {init(element: Element): ChartInstance}}} */ (/** @type {unknown} */ (globalThis));

/** @type {Map<Element, ChartInstance>} */
const instancesByElement = new Map();
const resizeObserver = new ResizeObserver((entries) => entries.forEach(({ target }) => instancesByElement.get(target)?.resize()));

/**
 * Returns the value of the CSS color variable colorName in the current theme.
 * @param {string} colorName
 */
function resolveColor(colorName) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(--${colorName})`;
  const color = getComputedStyle(probe).color;
  probe.remove();
  return color;
}

const compactFormat = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/**
 * @param {Chart} chart
 * @param {number} value
 * @param {string} [unit]
 * @returns {string}
 */
function formatTick(chart, value, unit) {
  if (unit === "log-money") return formatTick(chart, 10 ** value, "money");
  if (unit === "money" && Math.abs(value) >= 0.1 && Math.abs(value) < 100 && +value.toFixed(6) % 1) return `${value < 0 ? "−" : ""}${chart.moneyPrefix}${Math.abs(value).toFixed(Math.max(2, chart.moneyDecimals))}`;
  const magnitude = unit === "share" ? `${+Math.abs(value * 100).toFixed(1)}%` : compactFormat.format(Math.abs(value)).replace("K", "k");
  return (value < 0 ? "−" : "") + (unit === "money" ? chart.moneyPrefix : "") + magnitude;
}

/**
 * Builds a tooltip from DOM nodes, so that names are never parsed as HTML and the CSP needs no inline styles.
 * @param {Series[]} series
 * @param {PointEvent[]} events
 */
function buildTooltip(series, events) {
  const container = Object.assign(document.createElement("div"), { className: "chart-tip" });
  /** @param {string} tag @param {string} textContent @param {string} [className] */
  const appendChild = (tag, textContent, className = "") => container.appendChild(Object.assign(document.createElement(tag), { textContent, className }));
  for (const event of events.filter(({ seriesIndex }) => series[seriesIndex].shape !== "spacer")) {
    const point = series[event.seriesIndex].points?.[event.dataIndex];
    if (!container.firstChild) appendChild("strong", point?.title ?? event.name);
    appendChild("i", "").style.background = event.color;
    appendChild("span", series[event.seriesIndex].name);
    appendChild("span", point?.text ?? "", "number");
  }
  return container;
}

/**
 * @param {Chart} chart
 * @param {number} width
 */
function buildChartOption(chart, width) {
  /** @type {Record<string, string>} */
  const colorCache = {};
  /** @param {string} colorName */
  const getColor = (colorName) => (colorCache[colorName] ??= resolveColor(colorName));
  const series = chart.series ?? [];
  const textStyle = { color: getColor("muted"), fontSize: 11.5 };

  // With at least 44 px per category, show every label and wrap long ones; otherwise hide overlapping labels.
  /** @param {string[]} names */
  const canShowAllLabels = (names) => (width - 70) / names.length >= 44;
  /** @param {string[]} [names] */
  const hasWrappedLabels = (names) => !!names && canShowAllLabels(names) && names.some((name) => name.length * 6.5 > (width - 70) / names.length);

  /** @param {Axis} axis @param {boolean} isVertical @param {string[]} [categories] */
  const buildAxisOption = (axis, isVertical, categories) => ({
    type: categories ? "category" : "value",
    data: categories,
    inverse: isVertical && !!categories,
    min: axis.min,
    max: axis.max,
    scale: axis.fit,
    minInterval: axis.unit === "count" || axis.unit === "log-money" ? 1 : 0,
    name: axis.title,
    nameLocation: "middle",
    nameGap: isVertical ? 50 : hasWrappedLabels(categories) ? 42 : 28,
    nameTextStyle: textStyle,
    axisTick: { show: false },
    axisLine: { show: !!categories || (!isVertical && !chart.horizontal), onZero: !chart.horizontal, lineStyle: { color: getColor("edge") } },
    splitLine: { show: !categories && isVertical !== !!chart.horizontal, lineStyle: { color: getColor("line") } },
    axisLabel: !categories
      ? { ...textStyle, hideOverlap: true, formatter: (/** @type {number} */ value) => formatTick(chart, value, axis.unit) }
      : isVertical
        ? { ...textStyle, color: getColor("text"), width: Math.min(190, width / 2.8), overflow: "truncate" }
        : canShowAllLabels(categories)
          ? { ...textStyle, interval: 0, lineHeight: 14, width: (width - 70) / categories.length - 4, overflow: "break" }
          : { ...textStyle, hideOverlap: true },
  });

  /** @param {Series} item @param {number} index */
  const buildSeriesOption = (item, index) => {
    const points = item.points ?? [];
    const isBar = item.shape === "bar" || item.shape === "spacer";
    const color = item.shape === "spacer" ? "transparent" : getColor(item.tone ?? "revenue");
    return {
      name: item.name,
      type: isBar ? "bar" : item.shape === "dots" ? "scatter" : "line",
      color,
      stack: item.stacked ? "stack" : undefined,
      stackStrategy: "all",
      step: item.shape === "steps" && "end",
      silent: item.shape === "spacer",
      cursor: points.some((point) => point.link) ? "pointer" : "default",
      barMaxWidth: chart.horizontal ? 20 : 56,
      barGap: chart.categories ? "8%" : "-100%",
      barCategoryGap: chart.categories ? undefined : "10%",
      barMinHeight: item.labels ? 1 : 0,
      itemStyle: { borderRadius: 2, opacity: isBar && !chart.categories ? 0.8 : 1 },
      areaStyle: item.shape === "area" ? { opacity: 0.12 } : undefined,
      lineStyle: { width: points.length > 60 && chart.categories ? 1.4 : 2.2 },
      symbol: "circle",
      symbolSize: item.shape === "dots" ? 13 : 7,
      showSymbol: item.shape === "steps" || (!!chart.categories && points.length <= 24),
      z: item.shape === "dots" ? 4 : isBar ? 2 : 3,
      label: {
        show: item.labels,
        position: chart.horizontal ? "right" : "top",
        color: getColor("text"),
        fontSize: 11.5,
        formatter: (/** @type {PointEvent} */ event) => points[event.dataIndex].text,
      },
      data: points.map((point) => ({
        value: chart.categories ? point.y : [point.x, point.y],
        itemStyle: point.tone ? { color: getColor(point.tone) } : undefined,
      })),
      markLine: index === 0 && {
        silent: true,
        symbol: "none",
        lineStyle: { color: getColor("muted"), type: "dashed", width: 1 },
        data: (chart.marks ?? []).map((marker, markerIndex) => {
          const isVertical = (marker.x !== undefined) !== !!chart.horizontal;
          const position = !isVertical ? "insideStartTop" : chart.horizontal ? "start" : "end";
          return {
            [isVertical ? "xAxis" : "yAxis"]: marker.x ?? marker.y,
            // Offset each label vertically, so that the labels of adjacent markers do not overlap.
            label: { ...textStyle, position, offset: isVertical ? [0, 15 * markerIndex] : [0, 0], backgroundColor: getColor("surface"), padding: [1, 3], formatter: () => marker.label },
          };
        }),
      },
    };
  };

  const legendNames = series.filter((item) => item.shape !== "spacer").map((item) => item.name);
  const [independentAxis, dependentAxis] = [buildAxisOption(chart.x, !!chart.horizontal, chart.categories ?? (chart.horizontal ? [] : undefined)), buildAxisOption(chart.y, !chart.horizontal)];
  const hasItemTooltip = series.some((item) => item.shape === "steps");
  return {
    animation: false,
    textStyle: { fontFamily: "Inter, system-ui, sans-serif" },
    grid: { left: 4, right: chart.horizontal && series.some((item) => item.labels) ? 64 : 14, top: (legendNames.length > 1 ? 38 : 18) + (chart.marks ? 10 : 0), bottom: chart.horizontal || chart.x.title ? 4 : hasWrappedLabels(chart.categories) ? 40 : 26 },
    legend: { show: legendNames.length > 1, data: legendNames, type: "scroll", top: 0, left: 0, icon: "roundRect", itemWidth: 10, itemHeight: 10, textStyle, pageTextStyle: textStyle },
    tooltip: {
      trigger: hasItemTooltip ? "item" : "axis",
      confine: true,
      backgroundColor: getColor("surface"),
      borderColor: getColor("edge"),
      textStyle: { color: getColor("text"), fontSize: 12.5 },
      axisPointer: { type: chart.categories && series.some((item) => item.shape === "bar") ? "shadow" : "line" },
      formatter: (/** @type {PointEvent | PointEvent[]} */ events) => buildTooltip(series, [events].flat()),
    },
    xAxis: chart.horizontal ? dependentAxis : independentAxis,
    yAxis: chart.horizontal ? independentAxis : dependentAxis,
    series: series.map(buildSeriesOption),
  };
}

/**
 * Draws or redraws the charts under root, and disposes of charts removed from the document.
 * @param {ParentNode} root
 */
export function drawCharts(root) {
  for (const [element, instance] of instancesByElement) {
    if (element.isConnected) continue;
    instance.dispose();
    instancesByElement.delete(element);
    resizeObserver.unobserve(element);
  }
  for (const element of root.querySelectorAll("[data-chart]")) {
    /** @type {Chart} */
    const chart = JSON.parse(element.getAttribute("data-chart") ?? "");
    if (chart.horizontal && element instanceof HTMLElement) element.style.minHeight = `${70 + 26 * (chart.categories?.length ?? 0)}px`;
    let instance = instancesByElement.get(element);
    if (!instance) {
      instance = echarts.init(element);
      instance.on("click", ({ seriesIndex, dataIndex }) => {
        const link = chart.series?.[seriesIndex]?.points?.[dataIndex]?.link;
        if (link) location.assign(link);
      });
      instancesByElement.set(element, instance);
      resizeObserver.observe(element);
    }
    instance.setOption(buildChartOption(chart, element.clientWidth), true);
  }
}
